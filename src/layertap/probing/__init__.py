"""Whatever runs the suspect: taps, the search for fusion faults, second opinions and shrinking."""
