"""NumPy's .npy and .npz files, which dumps, inputs and reproducers share."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, BinaryIO

import numpy as np

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.graph import Array

NPY_MAGIC, ZIP_MAGIC = b"\x93NUMPY", b"PK\x03\x04"
#: The key in a capture that holds no tensor.
METADATA = "__layertap__"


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


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the many ways in which NumPy and zipfile fail into a message. It goes around their calls alone."""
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
        raise _unreadable(path, cause) from None


def _unreadable(path: Path, cause: str) -> InputError:
    return InputError(f"Can't read {path}: {cause}. Save it again, as plain numbers, with numpy.save.")


def map_array(path: Path) -> Array:
    """An .npy file's array, which is read only as it is used."""
    with reading(path):
        return np.load(path, mmap_mode="r", allow_pickle=False)


def open_zip(source: Path | IO[bytes], path: Path) -> zipfile.ZipFile:
    """`path` is for messages, here and below."""
    with reading(path):
        return zipfile.ZipFile(source)


def array_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """The arrays of an .npz, by key."""
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    return {member.filename.removesuffix(".npy"): member for member in members}


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Array:
    with reading(path):
        stream = archive.open(member)
    with stream:
        return read_array(stream, member.file_size, path)


def read_array(stream: IO[bytes], size: int, path: Path) -> Array:
    """The .npy of `size` bytes in a stream. NumPy would allocate whatever its header asks for before it reads."""
    npy = np.lib.format
    with reading(path):
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    # An empty array has no bytes to bound it, yet its other axes are walked over.
    most = size if all(shape) else limits.ELEMENTS
    if not dtype.hasobject and math.prod(max(1, length) for length in shape) * dtype.itemsize > most:
        raise _unreadable(path, f"an array of shape {list(shape)} is cut short")
    with reading(path):
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
