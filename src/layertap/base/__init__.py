"""Errors, limits, files that appear whole, and shared phrases."""
