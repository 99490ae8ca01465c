"""Tensors, graphs and timings in the formats that other tools read. One format a file."""
