"""`diff`: which layer did the converter change?"""
