"""Arm NN's debug records: one line for each tensor."""

import json
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from layertap.dumps.numbers import as_real, text_chunks, texts
from layertap.dumps.snapshot import Snapshot
from layertap.graph import Array


def record(guid: int, name: str, slot: int, values: Array) -> Iterator[str]:
    """The line, in pieces. Unlike Arm NN, it escapes the name, and its `min` and `max` show a NaN."""
    values = np.atleast_1d(as_real(values))
    with np.errstate(all="ignore"):
        low, high = texts(np.array([values.min(), values.max()])) if values.size else "00"
    yield (
        f'{{ "layerGuid": {guid}, "layerName": {json.dumps(name)}, "outputSlot": {slot}, '
        f'"shape": {list(values.shape)}, "min": {low}, "max": {high}, "data": {"[" * values.ndim}'
    )
    spans = np.cumprod(values.shape[:0:-1]).tolist()
    for start, numbers in text_chunks(values):
        pieces = [", "] * (2 * len(numbers))
        pieces[1::2] = numbers
        for depth, span in enumerate(spans, 1):
            # Where an axis ends, as many brackets close and open as there are axes inside it.
            ends = slice(2 * (-start % span), None, 2 * span)
            pieces[ends] = [f"{']' * depth}, {'[' * depth}"] * len(range(len(pieces))[ends])
        yield "".join(pieces[0 if start else 1 :])
    yield "]" * values.ndim + " }\n"


def write(stream: BinaryIO, snapshot: Snapshot) -> None:
    for entry in snapshot.named():
        guid, name = (entry.layer.guid or 0, entry.layer.name) if entry.layer else (0, entry.name)
        stream.writelines(piece.encode() for piece in record(guid, name, entry.slot, entry.values))
