"""layertap's own dump: an .npz of stored values by tensor name, with versioned metadata."""

import contextlib
import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.dumps.recording import Item
from layertap.dumps.snapshot import Entry, Snapshot
from layertap.graph import Array

FORMAT, METADATA = "layertap.capture/1", "__layertap__"


def write(stream: BinaryIO, snapshot: Snapshot) -> None:
    entries = {array_key(entry.name): entry for entry in snapshot.named()}
    described = {key: _describe(entry) for key, entry in entries.items()}
    metadata = {"format": FORMAT, "model": snapshot.model, "backend": snapshot.backend, "tensors": described}
    write_arrays(
        stream, {key: entry.values for key, entry in entries.items()} | {METADATA: np.array(json.dumps(metadata))}
    )


def write_arrays(stream: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """Like numpy.savez, for which some names are keywords."""
    with zipfile.ZipFile(stream, "w") as archive:
        for key, values in arrays.items():
            # NumPy's files have no bfloat16 or float8; float32 holds those exactly.
            plain = values.astype(np.float32) if values.dtype.isbuiltin == 2 else values
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(plain, order="C"), allow_pickle=False)


def array_key(name: str) -> str:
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


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn NumPy's many ways of failing into a message."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or error}. Check the path.") from None
    except (
        ValueError,
        EOFError,
        SyntaxError,
        TypeError,
        OverflowError,
        TokenError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
        RuntimeError,
    ) as error:
        cause = "it holds Python objects, which are never unpickled" if "bject" in str(error) else str(error)
        raise InputError(f"Can't read {path}: {cause}. Save it again, as plain numbers, with numpy.save.") from None


def _text(stored: Any) -> str:
    """NumPy makes a string of any code points, valid or not."""
    values = np.asarray(stored)
    return values.astype(values.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")


def check_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    with archive.open(member) as stream:
        check_header(stream, member.file_size)


def check_header(stream: IO[bytes], size: int) -> None:
    """NumPy allocates what a header asks for before it reads. `size` is that of the whole .npy."""
    first = np.lib.format.read_magic(stream) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(stream)
    if not dtype.hasobject and math.prod(max(1, each) for each in shape) * dtype.itemsize > (
        size if all(shape) else limits.ELEMENTS
    ):
        raise ValueError(f"an array of shape {list(shape)} is cut short")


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
