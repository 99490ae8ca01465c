"""Telling what kind of file an input is, and reading it."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

from layertap.errors import InputError
from layertap.graph import Array, Tensor, numpy_type
from layertap.inputs.arrays import array_feed
from layertap.inputs.feed import Feed
from layertap.inputs.images import image_feed
from layertap.inputs.options import InputOptions

_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
_MAGIC = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"\x89PNG": "image", b"\xff\xd8\xff\xe0": "image"}
_NOT_RAW = {".npy", ".npz", ".txt", ".csv", ".tsv", ".json", ".wav", ".h5", ".pb", ".pkl", ".pt"}
_CLUTTER = {"thumbs.db", "desktop.ini"}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or error}. Check the input's path.") from None
    except (ValueError, EOFError, SyntaxError, TokenError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, which are never unpickled" if "bject" in str(error) else str(error)
        raise InputError(f"Can't read {path}: {cause}. Save it again, as plain numbers, with numpy.save.") from None


def kind(path: Path) -> str:
    """One of "folder", "npy", "npz", "image" and "raw"."""
    if path.is_dir():
        return "folder"
    with _reading(path), open(path, "rb") as stream:
        head = stream.read(8)
    if not head:
        raise InputError(f"{path} is empty. Give a file with the input's values.")
    suffix = path.suffix.lower()
    found = next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)
    if found is None and suffix in _NOT_RAW:
        raise InputError(
            f"{path} starts with {head!r}: it is no .npy, .npz, picture or raw file. Save it with numpy.save."
        )
    return found or ("image" if suffix in _IMAGE_SUFFIXES else "raw")


def folder_files(folder: Path) -> list[Path]:
    """A folder's files, with numbers in their names in numeric order."""
    with _reading(folder):
        files = [p for p in folder.iterdir() if p.is_file() and p.name[0] != "." and p.name.lower() not in _CLUTTER]
    if not files:
        raise InputError(f"{folder} has no files in it. Give a folder with one file for each sample.")
    return sorted(files, key=lambda p: [int(s) if i % 2 else s for i, s in enumerate(re.split(r"([0-9]+)", p.name))])


def npz_keys(path: Path) -> list[str]:
    with _reading(path), zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    return [name for name in names if name != "__layertap__"]


def read_npz(path: Path, key: str) -> Array:
    if key not in (keys := npz_keys(path)):
        raise InputError(f"{path} has no array {key!r}. It has: {', '.join(keys) or 'none'}.")
    with _reading(path), np.load(path, allow_pickle=False) as archive:
        return archive[key]


def file_feed(path: Path, tensor: Tensor, options: InputOptions) -> Feed:
    """The samples in a file that holds one array."""
    found = kind(path)
    if found == "image":
        return image_feed(path, tensor, options)
    with _reading(path):
        if found == "npy":
            return array_feed(np.load(path, mmap_mode="r", allow_pickle=False), str(path), tensor, options)
        return array_feed(_raw(path, tensor, options), f"{path} (raw bytes)", tensor, options)


def _raw(path: Path, tensor: Tensor, options: InputOptions) -> Array:
    """Bytes say nothing of themselves, so the size must be that of one sample."""
    own, count, size = numpy_type(tensor.dtype), math.prod(tensor.shape), path.stat().st_size
    shape = tensor.shape
    if options.layout == "nchw" and len(shape) == 4 and shape[-1] <= 4:
        shape = (shape[0], shape[3], *shape[1:3])
    if size == count * own.itemsize:
        return np.fromfile(path, own).reshape(shape)
    if tensor.quantization and size == count * 4:
        real = np.fromfile(path, "<f4")
        # Several samples of bytes, taken for floats, have exponents all over the range.
        if np.isfinite(real).all() and not ((np.abs(real) > 1e10) | ((real != 0) & (np.abs(real) < 1e-20))).any():
            return real.reshape(shape)
    as_floats = f", or {count * 4:,} as float32 real values" if tensor.quantization else ""
    raise InputError(
        f"{path} has {size:,} bytes, but input {tensor.name!r} is {tensor.describe()} and needs "
        f"{count * own.itemsize:,}{as_floats}. Give one sample in each raw file, or a .npy file."
    )
