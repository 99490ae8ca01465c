"""layertap's own dump: an .npz of stored values by tensor name, with versioned metadata."""

import json
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.dumps.numpy_files import METADATA, array_key, check_member, reading, write_arrays
from layertap.dumps.recording import Item
from layertap.dumps.snapshot import Entry, Snapshot

FORMAT = "layertap.capture/1"


def write(stream: BinaryIO, snapshot: Snapshot) -> None:
    entries = {array_key(entry.name): entry for entry in snapshot.named()}
    described = {key: _describe(entry) for key, entry in entries.items()}
    metadata = {"format": FORMAT, "model": snapshot.model, "backend": snapshot.backend, "tensors": described}
    write_arrays(
        stream, {key: entry.values for key, entry in entries.items()} | {METADATA: np.array(json.dumps(metadata))}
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


def _text(stored: Any) -> str:
    """NumPy makes a string of any code points, valid or not."""
    values = np.asarray(stored)
    return values.astype(values.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")


def read(path: Path) -> list[Item]:
    """A capture, or any other .npz."""
    with reading(path), np.load(path, allow_pickle=False) as archive:
        limits.check_expansion(archive.zip.infolist(), path, "save it without compression")
        if any(key.endswith(".pkl") for key in archive.files):
            raise InputError(f"{path} is a PyTorch pickle, which is never loaded. Save NumPy arrays with numpy.savez.")
        for member in (each for each in archive.zip.infolist() if each.filename.endswith(".npy")):
            check_member(archive.zip, member)
        metadata = json.loads(_text(archive[METADATA])) if METADATA in archive.files else {"format": FORMAT}
        if not isinstance(metadata, dict) or metadata.get("format") != FORMAT:
            raise InputError(f"{path} is not in the format {FORMAT}, and may be newer. Upgrade layertap.")
        arrays = {key: archive[key] for key in archive.files if key != METADATA}
    described = metadata.get("tensors", {})
    if not (
        isinstance(described, dict)
        and all(isinstance(e, dict) and isinstance(e.get("name"), str) for e in described.values())
    ):
        raise InputError(f"{path} has a damaged list of tensors. Copy it again.")
    return [
        Item(described.get(key, {}).get("name", key), values, side=described.get(key, {}).get("role"))
        for key, values in arrays.items()
        if isinstance(values, np.ndarray) and values.dtype.kind in "biufc"
    ]
