"""Phrases that both findings and reports use."""

from collections.abc import Iterable


def ranges(indices: Iterable[int], most: int = 12) -> str:
    """Such as `0-3, 7, 9-12`."""
    runs: list[list[int]] = []
    for index in sorted(indices):
        if runs and index <= runs[-1][1] + 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    parts = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    return ", ".join(parts[:most]) + (", ..." if len(parts) > most else "")
