"""Mistakes of holding values in a type that has fewer digits."""

import numpy as np

from layertap.causes.catalogue import family
from layertap.causes.trial import Mistakes, Trial
from layertap.graph import Array, limits
from layertap.reference import Exact

#: Fixed-point kernels bring operands of different scales to so many fractional bits.
_COMMON_BITS = (8,)


def _through(values: Array, dtype: str) -> Array:
    """As it comes back from a type that can't hold it."""
    if dtype == "int32":
        return values.astype(np.int32).astype(values.dtype)
    held = values.astype(dtype).astype(np.float64)
    low, high = limits(values.dtype.name)
    return np.clip(held, low, np.nextafter(float(high), 0) if high > 2**53 else high).astype(values.dtype)


@family(rank=95)
def of_wide_integers(trial: Trial) -> Mistakes:
    wide = {slot: real for slot, _, real in trial.numbers() if real.dtype.kind in "iu" and real.itemsize >= 4}
    for dtype in ("float32", "float64", "int32") if wide else ():
        words = (
            "keeps only the low 32 bits of its integers" if dtype == "int32" else f"passes its integers through {dtype}"
        )
        result = trial.run({slot: _through(real, dtype) for slot, real in wide.items()})
        if result and np.asarray(result.value).dtype.kind in "iu":
            yield words, result
            yield words, Exact(_through(np.asarray(result.value), dtype))


@family(rank=97)
def of_common_scale(trial: Trial) -> Mistakes:
    quantized = {slot: real for slot, tensor, real in trial.numbers() if tensor.quantization}
    for bits in _COMMON_BITS if len(quantized) > 1 and trial.output.dtype == "bool" else ():
        rounded = {
            slot: np.trunc(real * 2**bits + np.copysign(0.5, real)) / 2**bits for slot, real in quantized.items()
        }
        yield f"rounds its operands to {bits} fractional bits before it compares them", trial.run(rounded)
