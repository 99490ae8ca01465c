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
