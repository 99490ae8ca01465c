"""Sending each part of a model over a link only once.

A check loads one model many times, with other outputs or cut down, and its weights lie elsewhere in each file. So a
file is cut where its own bytes say so: the same weights then give the same pieces, wherever they start.
"""

import hashlib
import itertools
from collections.abc import Mapping

import numpy as np

#: A cut is where four bytes, scrambled, fall into a range that holds one value in 2,048.
_SCRAMBLE, _RANGE = np.uint32(0x9E3779B1), (2**30, 2**30 + 2**21)
_SHORTEST, _BLOCK = 128, 2**22
#: The far end starts again when it holds this much more than the largest model.
_MOST_SPARE = 2**28


class Store:
    """Our record of the pieces that the far end holds, end to end."""

    def __init__(self) -> None:
        self._starts: dict[bytes, int] = {}
        self._size = self._largest = 0

    def pack(self, files: Mapping[str, bytes]) -> tuple[dict[str, list[list[int]]], int, bytes]:
        """For each file its places in the store; the store's size; and the bytes that the far end must add there."""
        self._largest = max(self._largest, sum(map(len, files.values())))
        if self._size > self._largest + _MOST_SPARE:
            self._starts, self._size = {}, 0
        size_before, new = self._size, list[memoryview]()
        places = {name: self._places(content, new) for name, content in files.items()}
        return places, size_before, b"".join(new)

    def _places(self, content: bytes, new: list[memoryview]) -> list[list[int]]:
        places: list[list[int]] = []
        for first, last in itertools.pairwise([0, *_cuts(content), len(content)]):
            piece = memoryview(content)[first:last]
            digest = hashlib.sha256(piece).digest()
            if digest not in self._starts:
                self._starts[digest] = self._size
                self._size += len(piece)
                new.append(piece)
            start = self._starts[digest]
            if places and places[-1][1] == start:
                places[-1][1] += len(piece)
            else:
                places.append([start, start + len(piece)])
        return places


def _cuts(content: bytes) -> list[int]:
    windows = np.ndarray(max(len(content) - 3, 0), np.uint32, content, strides=(1,))
    found = [np.zeros(0, np.intp)]
    for start in range(0, len(windows), _BLOCK):
        scrambled = windows[start : start + _BLOCK] * _SCRAMBLE
        found.append(start + np.flatnonzero((scrambled >= _RANGE[0]) & (scrambled < _RANGE[1])))
    cuts = np.concatenate(found)
    return cuts[np.diff(cuts, prepend=0) >= _SHORTEST].tolist()
