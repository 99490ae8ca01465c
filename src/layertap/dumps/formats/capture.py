"""layertap's own dump: an .npz of stored values by tensor name, with versioned metadata."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.dumps import numpy_files
from layertap.dumps.dump_file import DumpFile
from layertap.dumps.dump_format import DumpFormat, file_for_each_sample
from layertap.dumps.numpy_files import METADATA, array_key, write_arrays
from layertap.dumps.recording import Item, Recording
from layertap.dumps.snapshot import Entry, Snapshot
from layertap.graph import Array

_VERSION = "layertap.capture/1"


def write(stream: BinaryIO, snapshot: Snapshot) -> None:
    items = [Item(entry.name, entry.values, facts=_describe(entry)) for entry in snapshot.named()]
    write_items(stream, items, snapshot.model, snapshot.backend)


def write_items(stream: BinaryIO, items: Sequence[Item], model: str | None, backend: str | None) -> None:
    by_key = {array_key(item.name): item for item in items}
    described = {key: {"name": item.name, "role": item.side, **item.facts} for key, item in by_key.items()}
    metadata = {"format": _VERSION, "model": model, "backend": backend, "tensors": described}
    write_arrays(
        stream, {key: item.values for key, item in by_key.items()} | {METADATA: np.array(json.dumps(metadata))}
    )


def _describe(entry: Entry) -> dict[str, Any]:
    described: dict[str, Any] = {"name": entry.name, "role": entry.role, "dtype": entry.tensor.dtype}
    if entry.layer and entry.layer.is_operation:
        described |= {
            "layer": entry.layer.name,
            "index": entry.layer.index,
            "operator": entry.layer.operator,
            "slot": entry.slot,
        }
    if quantization := entry.tensor.quantization:
        described |= {
            "scale": quantization.scale.tolist(),
            "zero_point": quantization.zero_point.tolist(),
            "axis": quantization.axis,
        }
    return described


def read(file: DumpFile, recording: Recording) -> list[list[Item]]:
    """A capture, or any other .npz."""
    path = file.path
    with numpy_files.open_zip(path, path) as archive:
        limits.check_expansion(archive.infolist(), path, "save it without compression")
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise InputError(f"{path} is a PyTorch pickle, which is never loaded. Save NumPy arrays with numpy.savez.")
        members = numpy_files.array_members(archive)
        arrays = {key: numpy_files.read_member(archive, member, path) for key, member in members.items()}
    described = _described(arrays.pop(METADATA), path) if METADATA in arrays else {}
    items = []
    for key, values in arrays.items():
        if values.dtype.kind in "biufc":
            description = described.get(key, {})
            items.append(Item(description.get("name", key), values, side=description.get("role"), facts=description))
    return [items]


def _described(stored: Array, path: Path) -> dict[str, dict[str, Any]]:
    """What the metadata says of each array."""
    # NumPy would make a string of any code points, valid or not.
    content = stored.astype(stored.dtype.newbyteorder("<")).tobytes()
    with numpy_files.reading(path):
        metadata = json.loads(content.decode("utf-32-le"))
    if not isinstance(metadata, dict) or metadata.get("format") != _VERSION:
        raise InputError(f"{path} is not in the format {_VERSION}, and may be newer. Upgrade layertap.")
    described = metadata.get("tensors", {})
    if not isinstance(described, dict) or not all(map(_has_a_name, described.values())):
        raise InputError(f"{path} has a damaged list of tensors. Copy it again.")
    return described


def _has_a_name(description: Any) -> bool:
    return isinstance(description, dict) and isinstance(description.get("name"), str)


FORMAT = DumpFormat(
    "npz",
    recognises=lambda file: file.head.startswith(numpy_files.ZIP_MAGIC),
    read=read,
    writing=file_for_each_sample(write, ".npz"),
)
