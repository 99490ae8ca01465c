"""An item's values as a tensor's stored values. Where a dump leaves that open, every reading is offered."""

import math

import numpy as np

from layertap.dumps.recording import Item
from layertap.graph import Array, Tensor, limits, numpy_type, without_ones

PLAIN = ""
DEQUANTIZED = "floats for quantized tensors are real values"
SAME_BITS = "int8 tensors were saved as uint8, bit for bit"
OFFSET = "int8 tensors were saved as uint8, with 128 added"
CHANNELS_FIRST = "4-D tensors were saved as NCHW"
CHANNELS_LAST = "4-D tensors were saved as NHWC"
_ORDERS = {CHANNELS_FIRST: (0, 3, 1, 2), CHANNELS_LAST: (0, 2, 3, 1)}
LAYOUTS = tuple(_ORDERS)


def _why_not_reals(values: Array, tensor: Tensor) -> str | None:
    """Rounding these to the tensor's type would hide what is wrong with them."""
    assert tensor.quantization is not None
    if count := int(np.isnan(values).sum()):
        return f"holds {count:,} NaN, which {tensor.dtype} has no value for"
    scale, zero, (low, high) = tensor.quantization.scale, tensor.quantization.zero_point, limits(tensor.dtype)
    least, most = float(np.min((low - 1.0 - zero) * scale)), float(np.max((high + 1.0 - zero) * scale))
    if count := int(np.count_nonzero((values < least) | (values > most))):
        return f"holds {count:,} real values out of the range of its {tensor.dtype}, {least:.4g} to {most:.4g}"
    return None


def _from_reals(values: Array, tensor: Tensor) -> dict[str, Array]:
    return {} if _why_not_reals(values, tensor) else {DEQUANTIZED: tensor.stored(values.astype(np.float64))}


def no_real_values(item: Item, tensor: Tensor, count: int) -> str | None:
    """Why floats of the right number can't be a quantized tensor's real values."""
    values = item.values.view("<f4") if item.kind == "bytes" and item.values.size == 4 * count else item.values
    if values.dtype.kind != "f" or values.size != count or tensor.is_float:
        return None
    if tensor.quantization:
        return _why_not_reals(values, tensor)
    return f"holds NaN, which {tensor.dtype} has no value for" if np.isnan(values).any() else None


def _from_bytes(raw: Array, tensor: Tensor, count: int) -> dict[str, Array]:
    own = numpy_type(tensor.dtype)
    if raw.size == count * own.itemsize:
        return {PLAIN: raw.view(own)} | ({OFFSET: (raw ^ 0x80).view(own)} if tensor.dtype == "int8" else {})
    if raw.size == 4 * count and tensor.quantization:
        return _from_reals(raw.view("<f4"), tensor)
    return {PLAIN: raw.view("<f2").astype(own)} if raw.size == 2 * count and tensor.dtype == "float32" else {}


def _from_hex(values: Array, tensor: Tensor, count: int) -> dict[str, Array]:
    """Each value is an element's bits, or else a byte."""
    own, all_bytes = numpy_type(tensor.dtype), values.max(initial=0) < 256
    if values.size == count and (own.itemsize == 1 or own.kind != "f" or not all_bytes):
        # printf widens a negative byte to ffffff80; narrowing undoes that.
        return _from_bytes(values.astype(f"<u{own.itemsize}").view(np.uint8), tensor, count)
    return _from_bytes(values.astype(np.uint8), tensor, count) if all_bytes else {}


def _as_integers(item: Item, tensor: Tensor) -> dict[str, Array]:
    """Numbers of another type, for a tensor that holds no floats."""
    values, own = item.values, numpy_type(tensor.dtype)
    low, high = (0, 1) if own.kind == "b" else limits(tensor.dtype)
    whole = values.dtype.kind != "f" or bool((values == np.rint(values)).all())
    least, most = (values.min(), values.max()) if values.size else (0, 0)
    readings = {PLAIN: values.astype(own)} if whole and low <= least and most <= high else {}
    fits_uint8 = whole and least >= 0 and most <= 255
    if tensor.dtype == "int8" and fits_uint8 and (most > 127 or values.dtype == np.uint8 or item.kind == "numbers"):
        if values.dtype == np.uint8:
            readings = {}
        unsigned = values.astype(np.uint8)
        readings |= {SAME_BITS: unsigned.view(own), OFFSET: (unsigned ^ 0x80).view(own)}
    if tensor.quantization and values.dtype.kind == "f" and (not readings or item.kind == "typed"):
        readings |= _from_reals(values, tensor)
    return readings


def _by_type(item: Item, tensor: Tensor, count: int) -> dict[str, Array]:
    values, own = item.values, numpy_type(tensor.dtype)
    if item.kind == "bytes":
        return _from_bytes(values, tensor, count)
    if item.kind == "hex":
        return _from_hex(values, tensor, count)
    with np.errstate(all="ignore"):
        if tensor.is_float or values.dtype.newbyteorder("=") == own:
            return {PLAIN: values.astype(own, copy=False)}
        return _as_integers(item, tensor)


def _by_layout(values: Array, shaped: bool, shape: tuple[int, ...], other: str) -> dict[str, Array]:
    """A shaped array that fits in no way keeps its own shape: that may be the fault."""
    order = _ORDERS[other]
    moved = tuple(shape[axis] for axis in order) if len(shape) == 4 else None
    readings = {}
    if values.size == math.prod(shape):
        flat = not shaped or values.ndim == 1
        if flat or without_ones(values.shape) == without_ones(shape):
            readings[PLAIN] = values.reshape(shape)
        if moved and (flat or without_ones(values.shape) == without_ones(moved)):
            readings[other] = values.reshape(moved).transpose(np.argsort(order))
    return readings or ({PLAIN: values} if shaped else {})


def readings(item: Item, tensor: Tensor, shape: tuple[int, ...], format: str) -> dict[tuple[str, str], Array]:
    """By (what is assumed of the type, what is assumed of the layout); the plainest first. Empty if nothing fits."""
    if not tensor.is_numeric:
        return {}
    other = CHANNELS_LAST if format == "onnx" else CHANNELS_FIRST
    return {
        (typing, layout): values
        for typing, typed in _by_type(item, tensor, math.prod(shape)).items()
        for layout, values in _by_layout(typed, item.shaped, shape, other).items()
    }
