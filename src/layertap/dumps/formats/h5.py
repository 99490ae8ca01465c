"""The HDF5 dump of ONE's onert_run: the datasets value/0, value/1 and so on."""

import contextlib
import functools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.dumps.contained import Damaged, contained
from layertap.dumps.dump_file import DumpFile
from layertap.dumps.dump_format import DumpFormat, file_for_each_sample
from layertap.dumps.recording import Item, Recording
from layertap.dumps.snapshot import Snapshot
from layertap.graph import Array

MAGIC = b"\x89HDF"
_TYPES = {"float32": ">f4", "int32": "<i4", "int64": "<i8", "uint8": "u1", "bool": "u1", "int8": "i1"}


def library() -> Any:
    try:
        import h5py
    except ImportError:
        raise InputError('HDF5 needs h5py. To get it: pip install ".[one]" in the clone.') from None
    return h5py


def write(stream: BinaryIO, snapshot: Snapshot) -> None:
    with library().File(stream, "w") as file:
        group = file.create_group("value")
        for position, entry in enumerate(snapshot.results()):
            if entry.tensor.dtype not in _TYPES:
                raise InputError(
                    f"ONE's HDF5 dump can't hold {entry.name!r}, which is {entry.tensor.dtype}. Dump a capture instead."
                )
            dataset = group.create_dataset(str(position), data=entry.values.astype(_TYPES[entry.tensor.dtype]))
            dataset.attrs["name"] = entry.name.replace("\0", "\\0")


@contextlib.contextmanager
def _asking_h5py() -> Iterator[None]:
    try:
        yield
    except Exception:
        # It maps the errors of the HDF5 library to nearly every built-in type.
        raise Damaged from None


def _copy(path: Path, stream: IO[bytes]) -> None:
    """For each numeric dataset a line of JSON with its key and its name, and then an .npy."""
    h5py, keys = library(), list[str]()
    most = max(limits.ZIP_BYTES, limits.ZIP_RATIO * path.stat().st_size)
    with _asking_h5py():
        file = h5py.File(path, "r")
    with file:
        with _asking_h5py():
            file.visit(keys.append)
        for key in keys:
            with _asking_h5py():
                node = file[key]
                if not isinstance(node, h5py.Dataset) or node.external or node.is_virtual:
                    continue
                dtype, size, name = node.dtype, node.nbytes, node.attrs.get("name")
            if dtype.kind not in "biufc":
                continue
            if stream.tell() + size > most or not isinstance(key, str):
                raise Damaged
            with _asking_h5py():
                values = np.asarray(node[()]).astype(dtype.name)
            stream.write(json.dumps([key, name if isinstance(name, str) else None]).encode() + b"\n")
            np.lib.format.write_array(stream, values, allow_pickle=False)


def datasets(path: Path) -> dict[str, tuple[Array, str | None]]:
    """Every numeric dataset by its path, with the name that layertap gave it, if any."""
    # Here, so that it is imported once, and its absence is not taken for damage.
    library()
    try:
        copied = contained(functools.partial(_copy, path), seconds=3 + path.stat().st_size // 2**22)
    except Damaged:
        raise InputError(f"Can't read {path}: it is damaged, or expands beyond the limit. Copy it again.") from None
    found = {}
    with copied:
        while line := copied.readline():
            key, name = json.loads(line)
            found[key] = np.lib.format.read_array(copied), name
    return found


def read(file: DumpFile, recording: Recording) -> list[list[Item]]:
    holds_inputs = file.path.stem.lower().startswith("input")
    items = []
    for key, (values, name) in datasets(file.path).items():
        item, position = Item(name or key, values), key.removeprefix("value/")
        if name is None and key.startswith("value/") and position.isdecimal():
            item = item.at("input" if holds_inputs else "output", int(position))
        items.append(item)
    return [items]


FORMAT = DumpFormat(
    "ONE's HDF5",
    recognises=lambda file: file.head.startswith(MAGIC),
    read=read,
    writing=replace(file_for_each_sample(write, ".h5", ".hdf5"), require=library),
)
