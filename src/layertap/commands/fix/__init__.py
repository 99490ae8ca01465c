"""`fix`: a repaired model, proved by running it."""
