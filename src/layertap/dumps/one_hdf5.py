"""The HDF5 dump of ONE's onert_run: the datasets value/0, value/1 and so on."""

from typing import Any, BinaryIO

from layertap.dumps.snapshot import Snapshot
from layertap.errors import InputError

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
