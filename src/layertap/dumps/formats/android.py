"""The text dumps of Arm NN's Android driver, in the layout of release 21.05 on."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from layertap.base import textfiles
from layertap.base.errors import InputError
from layertap.dumps.dump_file import DumpFile
from layertap.dumps.dump_format import FIRST_INFERENCE, DumpFormat, Evidence, Target, Writing
from layertap.dumps.formats import raw
from layertap.dumps.numbers import as_real, text_chunks
from layertap.dumps.recording import SIX_DIGITS, Item, Recording
from layertap.dumps.snapshot import Snapshot
from layertap.graph import Array

_FILE_NAME = re.compile(r"(\d+)_(\d+)\.dump_(Input|Output)(\d+)\.dump", re.IGNORECASE)
_HEADER = "# Number of elements"
# Parsers of this format look for this line.
_LEGEND = (
    "Each line contains the data of each of the elements of dimension0. In NCHW and NHWC, each line will be a batch"
)


def write_tensor(stream: BinaryIO, values: Array) -> None:
    """The driver leaves a scalar's value out; here it is a line of one value."""
    values = as_real(values)
    shape = ",".join(map(str, values.shape))
    stream.write(f"{_HEADER} {values.size}\n# Shape [{shape}]\n{_LEGEND}\n\n".encode())
    for line in values if values.ndim > 1 else [values]:
        stream.writelines((" ".join(numbers) + " ").encode() for _, numbers in text_chunks(line))
        stream.write(b"\n")
    stream.write(b"\n")


def file_name(network: int, request: int, side: str, position: int) -> str:
    return f"{network}_{request}.dump_{side}{position}.dump"


def write(target: Target, snapshots: Iterable[Snapshot]) -> None:
    """Each sample is a request to network 0."""
    for request, snapshot in enumerate(snapshots, 1):
        for side, entries in (("Input", snapshot.inputs()), ("Output", snapshot.results())):
            for position, entry in enumerate(entries):
                with open(target.path / file_name(0, request, side, position), "wb") as stream:
                    write_tensor(stream, entry.values)


def recognises(file: DumpFile) -> bool:
    return file.opening.startswith(_HEADER) or bool(_FILE_NAME.fullmatch(file.path.name))


def inference_of(path: Path) -> str:
    named = _FILE_NAME.search(path.name)
    return f"network {int(named[1])} request {int(named[2])}" if named else FIRST_INFERENCE


def read(file: DumpFile, recording: Recording) -> list[list[Item]]:
    """Without its usual name, a file is taken for the first output."""
    if not textfiles.opening(file.head).startswith(_HEADER):
        # Such as the driver's note that it can't dump a type. It will be listed as not matched.
        return raw.read(file, recording)
    item = Item("", _values(file.path), "numbers", blur=(SIX_DIGITS, 0.0))
    named = _FILE_NAME.search(file.path.name)
    if not named:
        return [[item.at("output", 0)]]
    item.network = int(named[1])
    return [[item.at("input" if named[3].lower() == "input" else "output", int(named[4]))]]


def _values(path: Path) -> Array:
    """In either layout."""
    rows = [line.strip() for line in textfiles.lines(path)]
    described = next((line for line in rows if re.match("# (Shape|Dimensions)", line)), "")
    shape = [int(size) for size in re.findall(r"\d{1,18}", described)]
    data = [line for line in rows if not line.startswith(("#", "Each line"))]
    tokens = " ".join(data).replace(",", " ").split()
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
    return values


FORMAT = DumpFormat(
    "Android text",
    recognises=recognises,
    read=read,
    writing=Writing(write, folder="always", file_names=re.compile(r"0_\d+\.dump_(In|Out)put\d+\.dump")),
    evidence=Evidence.LAYOUT,
    inference_of=inference_of,
    one_tensor=True,
)
