"""The version 1 binary dump of ONE's nnpackage_run, as a 64-bit device writes it."""

import contextlib
import math
import struct
from typing import BinaryIO

import numpy as np

from layertap.base.errors import InputError
from layertap.dumps.recording import Item
from layertap.dumps.snapshot import Entry, Snapshot

_PLAIN = {"float32": 0, "int32": 1, "bool": 3, "uint8": 4, "int64": 5, "int8": 6, "int16": 7}
_QUANTIZED_UINT8, _MOST_AXES = 2, 6


def _type_code(entry: Entry) -> int:
    tensor = entry.tensor
    if tensor.dtype not in _PLAIN or entry.values.ndim > _MOST_AXES:
        raise InputError(
            f"ONE's binary dump can't hold {entry.name!r}, which is {tensor.describe()}. Dump a capture instead."
        )
    return _QUANTIZED_UINT8 if tensor.dtype == "uint8" and tensor.quantization else _PLAIN[tensor.dtype]


def write(stream: BinaryIO, snapshot: Snapshot) -> None:
    entries = snapshot.results()
    stream.write(struct.pack("<2i", 1, len(entries)))
    for entry in entries:
        values = entry.values
        # The tool kept every output in a float buffer, so a narrower type is followed by padding.
        data = values.astype(values.dtype.newbyteorder("<")).tobytes().ljust(4 * values.size, b"\0")
        stream.write(struct.pack(f"<{2 + values.ndim}iQ", _type_code(entry), values.ndim, *values.shape, len(data)))
        stream.write(data)


def read(content: bytes) -> list[Item] | None:
    """None if the bytes are no such dump. Nothing says how wide a length is: it is the width that ends the file."""
    names = {code: name for name, code in _PLAIN.items()} | {_QUANTIZED_UINT8: "uint8"}
    for width in "QI":
        with contextlib.suppress(struct.error, KeyError, ValueError, OverflowError):
            (version, count), at, items = struct.unpack_from("<2i", content), 8, []
            for position in range(count if version == 1 else 0):
                code, rank = struct.unpack_from("<2i", content, at)
                layout = struct.Struct(f"<2i{rank if 0 <= rank <= _MOST_AXES else 'x'}i{width}")
                *shape, length = layout.unpack_from(content, at)[2:]
                data, at = content[at + layout.size : at + layout.size + length], at + layout.size + length
                values = np.frombuffer(data, names[code], math.prod(shape)).reshape(shape)
                items.append(Item(f"output {position}", values, side="output", position=position))
            if items and at == len(content):
                return items
    return None
