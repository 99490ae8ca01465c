"""`run`: inferences, with their dumps, timings and signs of trouble."""
