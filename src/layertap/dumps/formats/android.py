"""The text dumps of Arm NN's Android driver, in the layout of release 21.05 on."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from layertap.base import textfiles
from layertap.base.errors import InputError
from layertap.dumps.numbers import as_real, text_chunks
from layertap.dumps.recording import SIX_DIGITS, Item
from layertap.dumps.snapshot import Entry, Snapshot
from layertap.graph import Array

# Parsers of this format look for this line.
_LEGEND = (
    "Each line contains the data of each of the elements of dimension0. In NCHW and NHWC, each line will be a batch"
)


def write_tensor(stream: BinaryIO, values: Array) -> None:
    """The driver leaves a scalar's value out; here it is a line of one value."""
    values = as_real(values)
    shape = ",".join(map(str, values.shape))
    stream.write(f"# Number of elements {values.size}\n# Shape [{shape}]\n{_LEGEND}\n\n".encode())
    for line in values if values.ndim > 1 else [values]:
        stream.writelines((" ".join(numbers) + " ").encode() for _, numbers in text_chunks(line))
        stream.write(b"\n")
    stream.write(b"\n")


def file_name(network: int, request: int, side: str, position: int) -> str:
    return f"{network}_{request}.dump_{side}{position}.dump"


def files(snapshot: Snapshot, request: int) -> Iterator[tuple[str, Entry]]:
    for side, entries in (("Input", snapshot.inputs()), ("Output", snapshot.results())):
        yield from ((file_name(0, request, side, position), entry) for position, entry in enumerate(entries))


FILE_NAME = re.compile(r"(\d+)_(\d+)\.dump_(Input|Output)(\d+)\.dump", re.IGNORECASE)
HEADER = "# Number of elements"


def read(path: Path) -> Item:
    """Either layout. Without its usual name, a file is taken for the first output."""
    rows = [line.strip() for line in textfiles.lines(path)]
    described = next((line for line in rows if re.match("# (Shape|Dimensions)", line)), "")
    shape = [int(size) for size in re.findall(r"\d+", described)]
    tokens = [
        each for line in rows if not line.startswith(("#", "Each line")) for each in line.replace(",", " ").split()
    ]
    try:
        values = np.array(tokens, np.float32).reshape(shape)
    except ValueError:
        raise InputError(
            f"{path} holds {len(tokens):,} words, where its shape {shape} needs {math.prod(shape):,} "
            f"numbers. Dump it again."
        ) from None
    if described.startswith("# Dimensions") and len(shape) >= 3:
        if math.prod(shape[:-3]) > 1:
            raise InputError(f"{path} has several batches, which this old driver dumps wrongly. Dump a batch of 1.")
        # Up to release 21.02 it went channel by channel.
        values = np.moveaxis(values.reshape(*shape[:-3], shape[-1], *shape[-3:-1]), -3, -1)
    named = FILE_NAME.search(path.name)
    side: Any = named[3].lower() if named else "output"
    position = int(named[4]) if named else 0
    return Item(
        f"{side} {position}",
        values,
        "numbers",
        side=side,
        position=position,
        blur=(SIX_DIGITS, 0.0),
        network=int(named[1]) if named else None,
    )
