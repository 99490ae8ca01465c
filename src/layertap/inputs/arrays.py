"""Fitting an array to an input: its shape, its layout and its type."""

import functools
import math

import numpy as np

from layertap.base.errors import InputError
from layertap.graph import Array, Tensor, limits, numpy_type, without_ones
from layertap.graph.pages import release
from layertap.inputs.feed import Feed
from layertap.inputs.options import InputOptions

_CHANNELS = (1, 3, 4)


def channels_first(tensor: Tensor) -> bool:
    """Whether an image input's shape shows that it is NCHW."""
    return len(tensor.shape) >= 3 and tensor.shape[-3] in _CHANNELS and tensor.shape[-1] not in _CHANNELS


def _stack(array: Array, tensor: Tensor, split_batches: bool) -> Array | None:
    """The array as [sample, *input shape], or None if it doesn't fit."""
    shape = array.shape
    rows = tensor.shape[:1] == (1,) and array.ndim > 0 and tensor.fits((1, *shape[1:]))
    if tensor.fits(shape) and not (rows and split_batches and array.ndim > 1):
        return array[None]
    if rows:
        return array[:, None]
    if array.ndim and tensor.fits(shape[1:]):
        return array
    if tensor.fits((1, *shape)):
        return array[None, None]
    for count, rest in ((1, shape), (math.prod(shape[:1]), shape[1:])):
        if without_ones(rest) == without_ones(tensor.shape):
            return array.reshape(count, *tensor.shape)
    return None


def array_feed(array: Array, source: str, tensor: Tensor, options: InputOptions) -> Feed:
    if array.dtype.kind not in "biufc" and array.dtype != numpy_type(tensor.dtype):
        raise InputError(
            f"{source} holds {array.dtype} values, but input {tensor.name!r} needs {tensor.dtype} numbers."
        )
    steps, found = [], list(array.shape)
    if options.layout and array.ndim >= 3 and (options.layout == "nchw") != channels_first(tensor):
        moved = np.moveaxis(array, -3, -1) if options.layout == "nchw" else np.moveaxis(array, -1, -3)
        if _stack(moved, tensor, False) is not None:
            array = moved
            steps.append(f"transposed from {options.layout.upper()}")
    stack = _stack(array, tensor, options.split_batches)
    if stack is None or not len(stack):
        raise InputError(
            f"{source} has shape {found}, but input {tensor.name!r} needs {tensor.describe()}. {_remedy(array, tensor)}"
        )
    if stack.shape[1:] != tensor.shape:
        steps.append(f"at shape {list(stack.shape[1:])}")
    steps.append(treatment(np.asarray(stack[0]), tensor))
    given = functools.partial(_sample, stack)
    return Feed(len(stack), lambda i: convert(given(i), source, tensor), source, ", ".join(steps), given)


def _sample(stack: Array, i: int) -> Array:
    """A read-only stack may be a mapped file, whose pages are handed back."""
    if stack.flags.writeable:
        return np.asarray(stack[i])
    sample = np.array(stack[i])
    release(stack)
    return sample


def _remedy(array: Array, tensor: Tensor) -> str:
    if array.ndim >= 3:
        for layout, moved in (("nchw", np.moveaxis(array, -3, -1)), ("nhwc", np.moveaxis(array, -1, -3))):
            if _stack(moved, tensor, False) is not None:
                return f"If the file is channels-{'first' if layout == 'nchw' else 'last'}, pass --layout {layout}."
    return "Save it in that shape, with an extra first axis for several samples."


def _is_own_type(array: Array, tensor: Tensor) -> bool:
    return array.dtype.newbyteorder("=") == numpy_type(tensor.dtype)


def convert(array: Array, source: str, tensor: Tensor) -> Array:
    """Values in the input's own type stay as they are; any others are real values."""
    own = numpy_type(tensor.dtype)
    if _is_own_type(array, tensor):
        return array.astype(own, order="C", copy=False)
    needs = f"input {tensor.name!r} is {tensor.dtype}"
    if array.dtype.kind == "c" and own.kind != "c":
        raise InputError(f"{source} holds complex numbers, but {needs}. Save real values.")
    if tensor.quantization:
        if np.isnan(array).any():
            raise InputError(f"{source} holds NaN, but {needs}, which has no value for it. Mend the data.")
        return np.asarray(tensor.stored(array.astype(np.float64)), order="C")
    with np.errstate(all="ignore"):
        converted = array.astype(own, order="C")
    if not tensor.is_float and not np.array_equal(converted, array):
        span = "0 or 1" if own.kind == "b" else "whole numbers from {} to {}".format(*limits(tensor.dtype))
        raise InputError(
            f"{source} holds {array.dtype} values from {array.min():g} to {array.max():g}, but {needs} with no "
            f"quantization, and takes only {span}. Save it in that type."
        )
    return converted


def treatment(array: Array, tensor: Tensor) -> str:
    """What `convert` does to this array."""
    if _is_own_type(array, tensor):
        return f"{tensor.dtype} used as it is"
    if tensor.quantization is None or array.dtype.kind == "c":
        return f"{array.dtype.name} converted to {tensor.dtype}"
    scale, zero = tensor.quantization.spread(array.shape)
    low, high = limits(tensor.dtype)
    clipped = np.mean((array < (low - 1 - zero) * scale) | (array > (high + 1 - zero) * scale)) if array.size else 0
    lost = f"; {clipped:.1%} of the values are outside its range" if clipped else ""
    return f"real values quantized to {tensor.dtype} ({tensor.quantization}{lost})"


def real(array: Array, tensor: Tensor) -> Array:
    """The real values that a user's array stands for."""
    return tensor.real(array) if tensor.quantization and _is_own_type(array, tensor) else array
