"""How real values are stored: a type, and for integers a scale and a zero point."""

from dataclasses import dataclass, replace

import numpy as np

from layertap.graph import Array, Constant, Quantization, Tensor, limits, numpy_type

#: The range that converters give a tensor of zeros.
_NARROWEST = 1e-6


@dataclass(frozen=True)
class Storage:
    dtype: str
    quantization: Quantization | None = None

    @classmethod
    def of(cls, tensor: Tensor) -> "Storage":
        return cls(tensor.dtype, tensor.quantization)

    @property
    def bits(self) -> int:
        if self.quantization is None:
            return 8 * numpy_type(self.dtype).itemsize
        low, high = limits(self.dtype)
        return (high - low).bit_length()

    @property
    def step(self) -> float:
        return float(self.quantization.scale.max()) if self.quantization else 0.0

    @property
    def ends(self) -> tuple[float, float]:
        """The lowest and the highest real value."""
        if self.quantization is None:
            return -np.inf, np.inf
        zero = int(self.quantization.zero_point.flat[0])
        low, high = limits(self.dtype)
        return (low - zero) * self.step, (high - zero) * self.step

    def holding(self, like: Tensor, name: str | None = None) -> Tensor:
        """A tensor of that shape, stored this way."""
        return replace(
            like, name=name or like.name, dtype=self.dtype, quantization=self.quantization, constant=None, source=None
        )

    def constant(self, name: str, real: Array) -> Tensor:
        tensor = Tensor(name, real.shape, self.dtype, self.quantization)
        return replace(tensor, constant=Constant(tensor.stored(real)))

    def rounded(self, real: Array) -> Array:
        """What is left of real values, in float32."""
        with np.errstate(all="ignore"):
            if self.quantization is None:
                return np.asarray(real.astype(numpy_type(self.dtype)), np.float32)
            # Not by way of `Tensor.stored`: a search does this thousands of times, and float64 is twice as slow.
            zero, step = int(self.quantization.zero_point.flat[0]), np.float32(self.step)
            low, high = limits(self.dtype)
            return np.asarray(np.clip(np.rint(real / step), low - zero, high - zero) * step, np.float32)

    def __str__(self) -> str:
        return f"{self.dtype} from {self.ends[0]:.4g} to {self.ends[1]:.4g}" if self.quantization else self.dtype


FLOAT = Storage("float32")


def covering(low: float, high: float, dtype: str, symmetric: bool) -> Storage:
    """The finest storage for values from `low` to `high`. It always holds 0 exactly."""
    low, high = min(low, 0.0), max(high, 0.0)
    bottom, top = limits(dtype)
    if symmetric:
        middle = (bottom + top + 1) // 2
        return Storage(dtype, Quantization(max(-low, high, _NARROWEST) / (top - middle), middle))
    step = max(high - low, _NARROWEST) / (top - bottom)
    return Storage(dtype, Quantization(step, bottom + round(-low / step)))
