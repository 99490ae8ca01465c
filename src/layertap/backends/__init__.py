"""Runtimes behind one interface. Nothing here imports NumPy until a model is loaded."""
