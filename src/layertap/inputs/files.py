"""Telling what kind of file an input is, and reading it."""

import contextlib
import functools
import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from layertap.base import textfiles
from layertap.base.errors import InputError
from layertap.base.limits import check_expansion
from layertap.dumps import numpy_files
from layertap.graph import Array, Tensor, limits, numpy_type
from layertap.inputs.arrays import array_feed
from layertap.inputs.feed import Feed
from layertap.inputs.images import image_feed
from layertap.inputs.options import InputOptions

_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
_TEXT_SUFFIXES = {".txt", ".csv", ".tsv", ".json", ".log", ".lst", ".list"}
_MAGIC = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    b"\x89HDF": "h5",
    b"\x89PNG": "image",
    b"\xff\xd8\xff\xe0": "image",
}
_LARGE = 16 << 20
#: Files of these kinds hold arrays by name.
ARCHIVES = ("npz", "h5", "json object")


def kind(path: Path) -> str:
    head, suffix = textfiles.first_bytes(path), path.suffix.lower()
    if found := next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None):
        return found
    if head[:4] == b"RIFF" and head[8:12] == b"WAVE":
        return "wav"
    if suffix in (".pkl", ".pickle", ".pt", ".pth"):
        raise InputError(f"{path} is a pickle, which is never loaded. Save the array with numpy.save.")
    if suffix in (".npy", ".npz", ".h5", ".wav"):
        raise InputError(f"{path} starts with {head[:8]!r}, so it is no {suffix} file. Save it again.")
    if suffix in _IMAGE_SUFFIXES or suffix == ".pb":
        return "pb" if suffix == ".pb" else "image"
    encoding = textfiles.encoding_of(head)
    if suffix in (".raw", ".bin") or not (encoding or suffix in _TEXT_SUFFIXES):
        return "raw"
    start = "".join(head.decode(encoding or "utf-8", "replace").lstrip("\ufeff").split())
    if start.startswith(('{"', "[{")):
        return "json object"
    if suffix == ".json":
        return "json"
    first = next((line.strip() for line in textfiles.lines(path) if line.strip() and line.strip()[0] not in "#%"), "")
    named_file = os.path.splitext(first.strip('"'))[1].lower() in (
        *_IMAGE_SUFFIXES,
        ".raw",
        ".bin",
        ".npy",
        ".npz",
        ".wav",
        ".pb",
    )
    return "list" if ":=" in first or named_file or os.path.isfile(path.parent / first[:255]) else "text"


def archive(path: Path) -> dict[str, Callable[[], Array]]:
    """A way to read each array of a file that holds several."""
    found = kind(path)
    if found == "h5":
        from layertap.dumps.formats.h5 import datasets

        return {key: functools.partial(np.asarray, values) for key, (values, _) in datasets(path).items()}
    if found == "json object":
        from layertap.dumps.formats.polygraphy import decode, load_json

        document = load_json(path)
        # Polygraphy saves a list, with an object for each sample.
        samples = document if isinstance(document, list) else [document]

        def stacked(key: str) -> Array:
            with numpy_files.reading(path):
                arrays = [decode(each.get(key) if isinstance(each, dict) else "", path) for each in samples]
                return np.stack(arrays) if len(arrays) > 1 else arrays[0]

        return {key: functools.partial(stacked, key) for key in samples[0]}
    if found != "npz":
        raise InputError(f"{path} holds no arrays by name. Leave the :KEY out.")

    def member(key: str) -> Array:
        with numpy_files.reading(path), np.load(path, allow_pickle=False) as opened:
            check_expansion([opened.zip.getinfo(f"{key}.npy")], path, "save it without compression")
            numpy_files.check_member(opened.zip, opened.zip.getinfo(f"{key}.npy"))
            if opened.zip.getinfo(f"{key}.npy").file_size < _LARGE:
                return opened[key]
            # A data set is unpacked to a file that only the mapping keeps, so that its samples stream.
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                with opened.zip.open(f"{key}.npy") as source, open(copy := Path(folder, "a.npy"), "wb") as target:
                    shutil.copyfileobj(source, target)
                return np.load(copy, mmap_mode="r", allow_pickle=False)

    with numpy_files.reading(path), zipfile.ZipFile(path) as opened:
        keys = [name.removesuffix(".npy") for name in opened.namelist() if name.endswith(".npy")]
    return {key: functools.partial(member, key) for key in keys if key != numpy_files.METADATA}


def archive_feed(path: Path, key: str, tensor: Tensor, options: InputOptions) -> Feed:
    if key not in (members := archive(path)):
        raise InputError(f"{path} has no array {key!r}. It has: {', '.join(members) or 'none'}.")
    values = members[key]()
    untyped = kind(path) == "json object" and values.dtype == np.float64
    return array_feed(_from_text(values, tensor) if untyped else values, f"{path}:{key}", tensor, options)


def file_feed(path: Path, tensor: Tensor, options: InputOptions) -> Feed:
    """The samples in a file that holds one array."""
    found, done = kind(path), ""
    if found == "image":
        return image_feed(path, tensor, options)
    with numpy_files.reading(path):
        if found == "npy":
            values = np.load(path, mmap_mode="r", allow_pickle=False)
        elif found == "wav":
            from layertap.inputs.audio import read_wav

            values, done = read_wav(path, tensor)
        elif found == "json":
            from layertap.dumps.formats.polygraphy import decode, load_json

            values = _from_text(decode(load_json(path), path), tensor)
        elif found == "text":
            from layertap.inputs.text import read_table

            table, done = read_table(path)
            values = _from_text(table, tensor, options)
        else:
            values, done = (_onnx_tensor(path), "") if found == "pb" else (_raw(path, tensor, options), "raw bytes")
    feed = array_feed(values, str(path), tensor, options)
    return replace(feed, treatment=f"{done}, {feed.treatment}") if done else feed


def _sample_shape(tensor: Tensor, options: InputOptions | None) -> tuple[int, ...]:
    """The shape of values that come without one."""
    shape = tensor.shape
    planar = options is not None and options.layout == "nchw" and len(shape) == 4 and shape[-1] <= 4
    return (shape[0], shape[3], *shape[1:3]) if planar else shape


def _from_text(values: Array, tensor: Tensor, options: InputOptions | None = None) -> Array:
    """Text has no type: whole numbers that an integer input can hold are its stored values, however spelled."""
    if "int" in tensor.dtype and values.size and (values == np.rint(values)).all():
        low, high = limits(tensor.dtype)
        values = values.astype(numpy_type(tensor.dtype)) if low <= values.min() and values.max() <= high else values
    count, shape = math.prod(tensor.shape), _sample_shape(tensor, options)
    if values.ndim > 2 or not values.size or not count or set(tensor.dynamic_axes) - {0} or not tensor.rank_known:
        return values.reshape(-1) if len(tensor.shape) == 1 and 1 in values.shape else values
    # Rows are whole samples, or rows of one, or the values are simply listed.
    width = values.shape[-1] if values.ndim == 2 else 1
    if values.size == count or (
        values.size % count == 0
        and count % width == 0
        and (width > 1 or values.ndim == 2)
        and (width == count or len(shape) > 2 or count == 1)
    ):
        return values.reshape(-1, *shape) if values.size > count else values.reshape(shape)
    return values


def _onnx_tensor(path: Path) -> Array:
    try:
        import onnx
    except ImportError:
        raise InputError(f'Reading {path} needs onnx. To get it: pip install ".[onnx]" in the clone.') from None
    with contextlib.suppress(Exception):  # Arbitrary bytes can fail to be a tensor in any way.
        proto = onnx.TensorProto.FromString(path.read_bytes())
        if not proto.external_data:
            return onnx.numpy_helper.to_array(proto)
    raise InputError(f"{path} is not an ONNX tensor with its data inside. Give an input_0.pb, or a .npy file.")


def _raw(path: Path, tensor: Tensor, options: InputOptions) -> Array:
    """Bytes say nothing of themselves, so the size must be that of one sample."""
    own, count, size = numpy_type(tensor.dtype), math.prod(tensor.shape), path.stat().st_size
    if size == count * own.itemsize:
        return np.fromfile(path, own).reshape(_sample_shape(tensor, options))
    if tensor.quantization and size == count * 4:
        real = np.fromfile(path, "<f4")
        # Several samples of bytes, taken for floats, have exponents all over the range.
        if np.isfinite(real).all() and not ((np.abs(real) > 1e10) | ((real != 0) & (np.abs(real) < 1e-20))).any():
            return real.reshape(_sample_shape(tensor, options))
    as_floats = f", or {count * 4:,} as float32 real values" if tensor.quantization else ""
    raise InputError(
        f"{path} has {size:,} bytes, but input {tensor.name!r} is {tensor.describe()} and needs "
        f"{count * own.itemsize:,}{as_floats}. Give one sample in each raw file, or a .npy file."
    )
