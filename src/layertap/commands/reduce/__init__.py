"""`reduce`: a folder for each finding, ready for a bug report."""
