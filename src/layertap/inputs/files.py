"""The samples that a file holds for one input."""

import contextlib
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from layertap.base import textfiles
from layertap.base.errors import InputError
from layertap.dumps.formats import polygraphy
from layertap.dumps.numpy_files import map_array
from layertap.graph import Array, Tensor, limits, numpy_type
from layertap.inputs.archives import arrays_in
from layertap.inputs.arrays import array_feed
from layertap.inputs.audio import read_wav
from layertap.inputs.feed import Feed
from layertap.inputs.images import image_feed
from layertap.inputs.kinds import kind_of
from layertap.inputs.options import InputOptions
from layertap.inputs.text import read_table


def archive_feed(path: Path, key: str, tensor: Tensor, options: InputOptions) -> Feed:
    """The samples in one array of a file that holds several."""
    if key not in (members := arrays_in(path)):
        raise InputError(f"{path} has no array {key!r}. It has: {', '.join(members) or 'none'}.")
    values = members[key]()
    untyped = kind_of(path) == "json object" and values.dtype == np.float64
    return array_feed(_from_text(values, tensor) if untyped else values, f"{path}:{key}", tensor, options)


def file_feed(path: Path, tensor: Tensor, options: InputOptions) -> Feed:
    """The samples in a file that holds one array."""
    done = ""
    match kind_of(path):
        case "image":
            return image_feed(path, tensor, options)
        case "npy":
            values = map_array(path)
        case "wav":
            values, done = read_wav(path, tensor)
        case "json":
            values = _from_text(polygraphy.decode(textfiles.read_json(path), path), tensor)
        case "text":
            table, done = read_table(path)
            values = _from_text(table, tensor, options)
        case "pb":
            values = _onnx_tensor(path)
        case _:
            values, done = _raw(path, tensor, options), "raw bytes"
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
    if values.size == count:
        return values.reshape(shape)
    if values.ndim == 2 and values.size % count == 0:
        # A row is a whole sample, or a row of one.
        width = values.shape[1]
        if width == count or (count % width == 0 and len(shape) > 2):
            return values.reshape(-1, *shape)
    return values


def _onnx_tensor(path: Path) -> Array:
    try:
        import onnx
    except ImportError:
        raise InputError(f'Reading {path} needs onnx. To get it: pip install ".[onnx]" in the clone.') from None
    content = path.read_bytes()
    # Arbitrary bytes can make these two calls fail in any way.
    with contextlib.suppress(Exception):
        proto = onnx.TensorProto.FromString(content)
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
