"""`check`: observe, judge, search, explain, assemble."""
