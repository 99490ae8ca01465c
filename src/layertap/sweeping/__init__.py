"""What `sweep` is made of: running probes, choosing the next ones, and making one finding of many failures."""
