"""layertap's own dump: an .npz of stored values by tensor name, with versioned metadata."""

import json
import zipfile
from typing import Any, BinaryIO

import numpy as np

from layertap.dumps.snapshot import Entry, Snapshot

FORMAT, METADATA = "layertap.capture/1", "__layertap__"


def write(stream: BinaryIO, snapshot: Snapshot) -> None:
    described = {}
    with zipfile.ZipFile(stream, "w") as archive:

        def add(key: str, values: np.ndarray) -> None:
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)

        for entry in snapshot.named():
            key = _key(entry.name)
            # NumPy's files have no bfloat16 or float8; float32 holds those exactly.
            add(key, entry.values if entry.values.dtype.isbuiltin == 1 else entry.values.astype(np.float32))
            described[key] = _describe(entry)
        metadata = {"format": FORMAT, "model": snapshot.model, "backend": snapshot.backend, "tensors": described}
        add(METADATA, np.array(json.dumps(metadata)))


def _key(name: str) -> str:
    """The name itself, unless a zip can't hold it, or unpacking it would leave the folder."""
    parts = name.replace("\\", "/").split("/")
    if name == METADATA or ".." in parts or "\0" in name or name.endswith(".npy"):
        return "".join(f"%{ord(c):02X}" if c in "%/\\._\0" else c for c in name)
    return name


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
