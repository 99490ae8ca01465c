"""Options, `optimize`, and running the result on its backends."""
