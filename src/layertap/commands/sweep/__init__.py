"""`sweep`: what does this runtime get wrong?"""
