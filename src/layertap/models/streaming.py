"""Writing a large model without holding it in memory."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from layertap.base.files import writing
from layertap.graph.pages import release

#: Above this many bytes, a model goes to its runtime as a file, and ONNX's weights are read where they lie.
LARGE = 2**26
_STEP = 2**24
#: A file as bytes-like pieces, most of them views of the one that it came from.
Parts = Sequence[Any]


def write_parts(stream: BinaryIO, parts: Iterable[Any]) -> None:
    for part in (np.frombuffer(given, np.uint8) for given in parts):
        for piece in (part[start : start + _STEP] for start in range(0, part.size, _STEP)):
            stream.write(piece.data)
            release(piece)


def to_file(path: Path, parts: Iterable[Any]) -> Path:
    with writing(path), open(path, "wb") as stream:
        write_parts(stream, parts)
    return path


def joined_or_file(parts: Parts, path: Path | None) -> Path | bytes:
    """A large one goes to `path`, if there is one."""
    return to_file(path, parts) if path and sum(map(len, parts)) > LARGE else b"".join(parts)
