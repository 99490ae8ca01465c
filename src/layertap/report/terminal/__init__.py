"""Each command's result as text for a terminal."""
