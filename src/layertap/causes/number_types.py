"""Mistakes of holding values in a type that has fewer digits."""

from dataclasses import replace

import numpy as np

from layertap.causes.catalogue import family, rare_family
from layertap.causes.trial import Mistakes, Trial
from layertap.graph import Array, limits
from layertap.reference import FLOAT32, PRECISIONS, Exact, Expected

LOW_BITS, THROUGH = "keeps its integers in 32 bits", "passes its integers through {}"
IN_FLOAT32 = "computes float64 in float32"
#: A runtime that lacks a type makes these in many operators, for one reason.
OF_LACKING_TYPES = frozenset([LOW_BITS, THROUGH.format("float32"), THROUGH.format("float64"), IN_FLOAT32])
#: Fixed-point kernels bring operands of different scales to so many fractional bits.
_COMMON_BITS = (8,)
_SUMS = {"SUM", "ReduceSum", "ReduceL1", "ReduceSumSquare", "MatMul", "Gemm", "MatMulInteger", "ConvInteger"}
#: A sum strays by at most so many roundings of its largest value, times the root of its number of terms.
_ROUNDINGS = 4


def _through(values: Array, dtype: str) -> Array:
    """As it comes back from a type that can't hold it."""
    if dtype == "int32":
        return values.astype(np.int32).astype(np.int64)
    held = values.astype(dtype).astype(np.float64)
    low, high = limits(values.dtype.name)
    return np.clip(held, low, np.nextafter(float(high), 0) if high > 2**53 else high).astype(values.dtype)


def _remainder_in_float32(trial: Trial) -> Exact:
    """The quotient and its product with the divisor are rounded too."""
    a, b = (np.asarray(each, np.float32) for each in trial.real)
    whole = np.trunc if trial.layer.options.get("fmod") else np.floor
    return Exact((a - whole(a / b) * b).astype(np.int64))


@rare_family(rank=8)
def of_wide_integers(trial: Trial) -> Mistakes:
    wide = {slot: real for slot, _, real in trial.numbers() if real.dtype.kind in "iu" and real.itemsize >= 4}
    sizes = [np.abs(each * 1.0).max(initial=0) for each in (*wide.values(), np.asarray(trial.exact.value))]
    for dtype in ("float32", "float64", "int32") if wide and max(sizes) > 2**24 else ():
        words = LOW_BITS if dtype == "int32" else THROUGH.format(dtype)
        yield words, (result := trial.run({slot: _through(real, dtype) for slot, real in wide.items()}))
        if dtype == "float32" and trial.layer.operator in ("Mod", "FLOOR_MOD"):
            yield words, _remainder_in_float32(trial)
        if dtype == "int32":
            yield (
                words,
                trial.run({slot: np.clip(real * 1.0, *limits(dtype)).astype(np.int64) for slot, real in wide.items()}),
            )
        if result and (values := np.asarray(result.value)).dtype.kind in "iu":
            yield words, Exact(_through(values, dtype))


@rare_family(rank=8)
def of_sums_in_floats(trial: Trial) -> Mistakes:
    """The order of the terms is unknown, so any values of a float type will do that its rounding can reach."""
    exact, seen = np.asarray(trial.exact.value), trial.observed
    if trial.layer.operator not in _SUMS or exact.dtype.kind not in "iu" or seen is None or seen.shape != exact.shape:
        return
    x = np.asarray(trial.real[0])
    largest, terms = max(np.abs(each * 1.0).max(initial=0) for each in (x, exact)), max(1, x.size // exact.size)
    for dtype in ("float32", "float64"):
        reach = _ROUNDINGS * np.sqrt(terms) * np.finfo(dtype).eps * largest
        is_too_large = largest * np.finfo(dtype).eps > 2
        if is_too_large and (np.abs(seen * 1.0 - exact) <= reach).all() and np.array_equal(_through(seen, dtype), seen):
            yield THROUGH.format(dtype), Exact(seen)
            return


@rare_family(rank=8)
def of_half_range(trial: Trial) -> Mistakes:
    """A GPU may hold even a quantized tensor's real values in float16."""
    exact = np.asarray(trial.exact.value)
    if exact.dtype.kind == "f" and (beyond := np.abs(exact) > PRECISIONS["float16"].largest).any():
        yield "holds its result in float16, which overflows", trial.giving(np.where(beyond, exact * np.inf, exact))


@family(rank=96)
def of_float64(trial: Trial) -> Mistakes:
    """In what order it rounds is unknown, so any float32 values will do that are within that type's allowance."""
    exact, seen = trial.exact, trial.observed
    if trial.output.dtype != "float64" or seen is None or seen.shape != np.shape(exact.value):
        return
    narrow = trial.compute({slot: FLOAT32.round(real) for slot, _, real in trial.numbers() if real.dtype.kind == "f"})
    if narrow and np.array_equal(FLOAT32.round(seen), seen) and np.shape(narrow.value) == seen.shape:
        allowance = Expected(replace(trial.output, dtype="float32"), narrow, FLOAT32).allowance
        if (np.abs(seen - narrow.value) <= allowance + FLOAT32.unit * np.abs(seen)).all():
            yield IN_FLOAT32, Exact(seen)


@rare_family(rank=9)
def of_common_scale(trial: Trial) -> Mistakes:
    """It changes only comparisons of values that are nearly equal."""
    quantized = {slot: real for slot, tensor, real in trial.numbers() if tensor.quantization}
    for bits in _COMMON_BITS if len(quantized) > 1 and trial.output.dtype == "bool" else ():
        rounded = {
            slot: np.trunc(real * 2**bits + np.copysign(0.5, real)) / 2**bits for slot, real in quantized.items()
        }
        yield f"rounds its operands to {bits} fractional bits before it compares them", trial.run(rounded)
