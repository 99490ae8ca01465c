"""What one output of a layer should be, and how far a healthy kernel may be from that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from layertap.graph import Array, Tensor, numpy_type
from layertap.reference.allowance import PRECISIONS, Precision, computing_in
from layertap.reference.kernel import Exact


@dataclass
class Expected:
    """What one output of a layer should be, in its own unit: steps if it is quantized, and else real values."""

    tensor: Tensor
    exact: Exact
    #: What a float result was computed in.
    precision: Precision
    #: For control flow, the inputs that each body ran on.
    visits: Sequence[tuple[str, Sequence[Array]]] = ()
    iterations: int = 0

    @cached_property
    def value(self) -> Array:
        """Unrounded, but saturated."""
        real = np.asarray(self.exact.value)
        if not self.tensor.quantization:
            return real
        return self.tensor.steps(real) if self.exact.steps else np.rint(self.tensor.steps(real))

    @cached_property
    def allowance(self) -> Any:
        """How far each element may be from `value`: a number, or an array that broadcasts."""
        exact, quantization = self.exact, self.tensor.quantization
        extra = 0.0 if exact.extra is None else exact.extra
        if quantization:
            if self.precision.is_short:
                # It is dequantized, computed in that type, and quantized again.
                extra = extra + self._roundoff()
            return exact.steps + extra / quantization.spread(self.value.shape)[0]
        if not self.tensor.is_float:
            return extra
        if exact.roundoff is None and self.precision.unit <= PRECISIONS.get(self.tensor.dtype, self.precision).unit:
            return extra + self.precision.tiny
        return self._roundoff() + (extra + self.precision.tiny)

    def _roundoff(self) -> Any:
        """In real units. A value that is only copied is still rounded to the type that the kernel computes in."""
        with np.errstate(all="ignore"), computing_in(self.precision):
            bound = self.exact.roundoff() if self.exact.roundoff else np.abs(self.exact.value)
            return np.multiply(bound, self.precision.unit, dtype=np.float64)

    @cached_property
    def stored(self) -> Array:
        """The value rounded to the tensor's type."""
        return self._round(self.value)

    @property
    def left_open(self) -> Array:
        """Where the operator's definition allows any result."""
        return np.asarray(False if self.exact.extra is None else np.isinf(self.exact.extra))

    @property
    def as_far_as_defined(self) -> Array:
        """`stored`, with NaN where a float is left open, so that all that follows from it is undefined too."""
        if not (self.tensor.is_float and self.left_open.any()):
            return self.stored
        return np.where(self.left_open, np.array(np.nan, self.stored.dtype), self.stored)

    def giving(self, value: Array) -> "Expected":
        """The same tensor with another `value`, in the same unit, and no allowance."""
        other = Expected(self.tensor, Exact(value), self.precision)
        other.__dict__["value"] = value
        return other

    def store(self, target: Array) -> Array:
        """Round the value straight into `target`."""
        with np.errstate(all="ignore"):
            np.copyto(target, np.rint(self.value) if self.tensor.quantization else self.value, casting="unsafe")
        return target

    def disturbed(self, noise: "np.random.Generator", strength: float = 1.0) -> Array:
        """A stored value that a healthy kernel might give, using up to this share of its freedom."""
        if not self.tensor.quantization and not (self.tensor.is_float and self.is_rounded):
            return self.stored
        reach = np.nan_to_num(self.allowance, posinf=0.0)
        if self.tensor.quantization:
            # The rounding below uses half a step of the allowance, and a whole layer typically half of the rest, which
            # is for its worst element. A value that needs no rounding gets none.
            is_whole = np.abs(self.value - np.rint(self.value)) < 1e-6
            reach = np.where(is_whole, 0.0, reach - (self.exact.steps + 0.5) / 2)
            scale, zero = self.tensor.quantization.spread(self.value.shape)
            return self.tensor.stored(
                (self.value + reach * noise.uniform(-strength, strength, self.value.shape) - zero) * scale
            )
        shaken = self.value + reach * noise.uniform(-strength, strength, self.value.shape)
        # Whole numbers are kept, as they may be sizes, and so is a sign, or a later root would have no result.
        kept = ((self.value == self.stored) & (self.value.real % 1 == 0)) | ((shaken * self.value).real < 0)
        return self._round(np.where(kept, self.value, shaken))

    @property
    def is_rounded(self) -> bool:
        """Whether healthy kernels may differ on this result."""
        reduced = self.tensor.dtype == "float32" and self.precision.is_short
        return self.exact.roundoff is not None or self.exact.extra is not None or reduced

    def _round(self, value: Array) -> Array:
        with np.errstate(all="ignore"):
            rounded = np.rint(value) if self.tensor.quantization else value
            return np.asarray(rounded).astype(numpy_type(self.tensor.dtype), copy=False)
