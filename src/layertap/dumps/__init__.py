"""Tensors, graphs and timings in the formats that other tools read. `formats/` has one file for each dump format."""
