"""The HDF5 dump of ONE's onert_run: the datasets value/0, value/1 and so on."""

import json
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.dumps.contained import contained
from layertap.dumps.recording import Item
from layertap.dumps.snapshot import Snapshot
from layertap.graph import Array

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


MAGIC = b"\x89HDF"


def datasets(path: Path) -> dict[str, tuple[Array, str | None]]:
    """Every numeric dataset by its path, with the name that layertap gave it, if any."""
    h5py, size, found = library(), path.stat().st_size, {}

    def copy(stream: IO[bytes]) -> None:
        def visit(key: str, node: Any) -> None:
            if isinstance(node, h5py.Dataset) and node.dtype.kind in "biufc" and not (node.external or node.is_virtual):
                if stream.tell() + node.nbytes > max(limits.ZIP_BYTES, limits.ZIP_RATIO * size):
                    raise ValueError("it expands too far")
                name = node.attrs.get("name")
                stream.write(json.dumps([key, name if isinstance(name, str) else None]).encode() + b"\n")
                np.lib.format.write_array(stream, np.asarray(node[()]).astype(node.dtype.name), allow_pickle=False)

        with h5py.File(path, "r") as file:
            file.visititems(visit)

    if (copied := contained(copy, seconds=3 + size // 2**22)) is None:
        raise InputError(f"Can't read {path}: it is damaged, or expands beyond the limit. Copy it again.")
    with copied:
        while line := copied.readline():
            key, name = json.loads(line)
            found[key] = np.lib.format.read_array(copied), name
    return found


def read(path: Path) -> list[Item]:
    side: Any = "input" if path.stem.lower().startswith("input") else "output"
    items = []
    for key, (values, name) in datasets(path).items():
        position = int(key[6:]) if key.startswith("value/") and key[6:].isdecimal() else None
        if position is None or isinstance(name, str):
            items.append(Item(name or key, values))
        else:
            items.append(Item(f"{side} {position}", values, side=side, position=position))
    return items
