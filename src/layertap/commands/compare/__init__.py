"""`compare`: two dumps side by side."""
