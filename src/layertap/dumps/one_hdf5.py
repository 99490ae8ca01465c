"""The HDF5 dump of ONE's onert_run: the datasets value/0, value/1 and so on."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from layertap.dumps.recording import Item
from layertap.dumps.snapshot import Snapshot
from layertap.errors import InputError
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
    h5py, found = library(), {}

    def visit(key: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.dtype.kind in "biufc" and not node.external:
            values = np.asarray(node[()])
            found[key] = values.astype(values.dtype.newbyteorder("=")), node.attrs.get("name")

    try:
        with h5py.File(path, "r") as file:
            file.visititems(visit)
    except (OSError, RuntimeError, ValueError, TypeError, KeyError, MemoryError) as error:
        raise InputError(f"Can't read {path}: {error}. Copy it again.") from None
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
