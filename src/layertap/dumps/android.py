"""The text dumps of Arm NN's Android driver, in the layout of release 21.05 on."""

from collections.abc import Iterator
from typing import BinaryIO

from layertap.dumps.numbers import as_real, text_chunks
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
