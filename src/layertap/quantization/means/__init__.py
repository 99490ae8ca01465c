"""The ways to mend a site, one to a file. Each proposes edits, and a study measures them."""
