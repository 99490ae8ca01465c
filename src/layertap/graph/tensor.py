"""Tensors, their element types and their quantization."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray

# Types narrower than a byte are held one value to a byte in memory.
_NARROW = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}
# "omitted" is an optional output that the model doesn't ask for.
_OPAQUE = {"string", "resource", "variant", "sequence", "omitted"}


def numpy_type(dtype: str) -> np.dtype:
    """The NumPy type that holds values of `dtype` in memory."""
    if dtype in _NARROW:
        return np.dtype(np.uint8 if dtype.startswith("u") else np.int8)
    if dtype in _OPAQUE:
        return np.dtype(object)
    if dtype.startswith(("bfloat", "float8", "float6_", "float4")):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, dtype))
    return np.dtype(dtype)


def type_name(dtype: Any) -> str:
    """Our name for a type given by name or as a NumPy type."""
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


@functools.cache
def limits(dtype: str) -> tuple[int, int]:
    """The lowest and highest value of an integer type."""
    if dtype in _NARROW:
        return _NARROW[dtype]
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def without_ones(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


class Quantization:
    """real = scale * (stored - zero_point).

    One scale covers the tensor, or there is one for each index of `axis`. With `block`, the scales have the tensor's
    rank, and each covers a block of that shape.
    """

    def __init__(self, scale: Any, zero_point: Any = 0, axis: int = 0, block: tuple[int, ...] | None = None) -> None:
        self.scale: Array = np.atleast_1d(np.asarray(scale, np.float32))
        self.zero_point: Array = np.broadcast_to(np.asarray(zero_point, np.int64), self.scale.shape)
        self.axis = axis
        self.block = block

    @property
    def per_tensor(self) -> bool:
        return self.scale.size == 1

    def spread(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        """Scale and zero point in float64, ready to broadcast against a tensor of `shape`."""
        if self.per_tensor:
            return np.float64(self.scale.flat[0]), np.float64(self.zero_point.flat[0])
        scale, zero = self.scale.astype(np.float64), self.zero_point.astype(np.float64)
        if self.block is not None:
            cells = np.ix_(*(np.arange(size) // block for size, block in zip(shape, self.block, strict=True)))
            return scale[cells], (zero[cells] if zero.any() else np.float64(0))
        # Converters give a depthwise bias the axis of its weights, which it doesn't have.
        axis = self.axis if len(shape) > 1 else 0
        along = [-1 if i == axis % len(shape) else 1 for i in range(len(shape))]
        return scale.reshape(along), zero.reshape(along)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Quantization)
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
            and (self.per_tensor or (self.axis, self.block) == (other.axis, other.block))
        )

    def __repr__(self) -> str:
        if self.per_tensor:
            return f"scale {self.scale.flat[0]:.6g}, zero point {self.zero_point.flat[0]}"
        return f"{self.scale.size} scales " + (f"in blocks of {self.block}" if self.block else f"on axis {self.axis}")


class Constant:
    """The values of a constant tensor. A file format subclasses this to decode its bytes on demand."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def read(self) -> Array:
        return self._values


@dataclass(frozen=True, eq=False)
class Tensor:
    """One value of a graph. Tensors never change, so copies of a graph share them; they compare by identity."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    quantization: Quantization | None = None
    constant: Constant | None = field(default=None, repr=False)
    #: Axes whose size is settled at run time; `shape` holds the file's placeholder for them.
    dynamic_axes: tuple[int, ...] = ()
    #: State that a recurrent layer keeps between inferences.
    variable: bool = False
    #: The file's own record, so that writing loses nothing.
    source: Any = field(default=None, repr=False)
    #: False where the file doesn't even say how many axes there are.
    rank_known: bool = True
    #: What the file calls its dynamic axes, as (axis, name). Axes of one name have one size.
    axis_names: tuple[tuple[int, str], ...] = ()

    @property
    def data(self) -> Array | None:
        """The stored values of a constant, or None."""
        return None if self.constant is None else self.constant.read()

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    @property
    def is_numeric(self) -> bool:
        return self.dtype not in _OPAQUE

    def describe(self) -> str:
        """Type and shape, such as `int8 [?, 32, 32, 3]`."""
        sizes = ("?" if axis in self.dynamic_axes else str(size) for axis, size in enumerate(self.shape))
        return f"{self.dtype} [{', '.join(sizes) if self.rank_known else '...'}]"

    def fits(self, shape: Sequence[int]) -> bool:
        return (
            shape == self.shape
            or not self.rank_known
            or (
                len(shape) == len(self.shape)
                and all(
                    size == own or axis in self.dynamic_axes
                    for axis, (size, own) in enumerate(zip(shape, self.shape, strict=True))
                )
            )
        )

    def real(self, stored: Array) -> Array:
        """What stored values mean: float64 for floats and quantized integers, and plain integers as they are."""
        if self.quantization is None:
            if not self.is_float:
                return stored
            return stored.astype(np.complex128 if "complex" in self.dtype else np.float64)
        scale, zero = self.quantization.spread(stored.shape)
        real = stored.astype(np.float64)
        if zero.any():
            real -= zero
        real *= scale
        return real

    def steps(self, real: Array) -> Array:
        """Real values on this quantized tensor's integer scale: saturated, but not rounded."""
        assert self.quantization is not None
        scale, zero = self.quantization.spread(real.shape)
        steps = np.asarray(real / scale)
        steps += zero
        return np.clip(steps, *limits(self.dtype), out=steps)

    def stored(self, real: Array) -> Array:
        """Real values as this tensor stores them, rounded to the nearest (ties to even)."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self.quantization is not None:
                real = self.steps(real)
                np.rint(real, out=real)
            return np.asarray(real).astype(numpy_type(self.dtype), copy=False)
