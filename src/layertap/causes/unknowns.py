"""Mistakes with a number in them that must be solved for: an epsilon, a scale, a zero point, a shift."""

import itertools
from collections.abc import Callable

import numpy as np

from layertap.causes.catalogue import general_family
from layertap.causes.parts import axis_names
from layertap.causes.roles import of, role, slots
from layertap.causes.trial import Mistakes, Trial
from layertap.dialects import channel_axis
from layertap.graph import Array, limits
from layertap.judging.distance import aligned
from layertap.reference import Exact
from layertap.reference.tables import table

#: One number fits any one value, so there must be many more than that.
_LEAST_VALUES = 8
#: More than this add nothing to the digits that are named.
_MOST_VALUES = 30_011
_ROUNDS, _MOST_SHIFT = 8, 3


def _telling(trial: Trial) -> tuple[Array, Array] | None:
    """The observed real values, and where they are not held at an end of the range."""
    seen = None if trial.observed is None else aligned(trial.observed, np.shape(trial.exact.value))
    if seen is None or not (trial.output.is_float or trial.output.quantization) or seen.dtype.kind == "c":
        return None
    real = trial.output.real(seen)
    free = np.isfinite(real) & np.isfinite(trial.exact.value) & (real != 0)
    if trial.output.quantization:
        free &= ~np.isin(seen, limits(trial.output.dtype))
    return (real, free) if np.unique(real[free][:4096]).size >= _LEAST_VALUES else None


def _solved(trial: Trial, result: Callable[[float], Exact | None], start: float) -> float | None:
    """The number for which the `result` is nearest to what was observed, by the secant method on least squares."""
    if (told := _telling(trial)) is None:
        return None
    shape, places = told[1].shape, np.flatnonzero(told[1])
    places = places[:: 1 + len(places) // _MOST_VALUES]
    seen = told[0].take(places)

    def values(number: float) -> Array | None:
        exact = result(number)
        return np.take(exact.value, places) if exact and np.shape(exact.value) == shape else None

    old, new = start, start * 1.1 + 1e-6
    before, least = values(old), np.inf
    for _ in range(_ROUNDS):
        after = values(new)
        if (
            before is None
            or after is None
            or not np.isfinite(slope := (after - before) / (new - old)).all()
            or not slope.any()
        ):
            return None
        left = float(np.sum((seen - after) ** 2))
        old, new, before = new, new + float(slope @ (seen - after) / (slope @ slope)), after
        # What no number explains stops getting smaller at once.
        if abs(new - old) <= 1e-7 * abs(new) or 0.9 * least < left <= least:
            break
        least = min(least, left)
    return new


@general_family(rank=200)
def of_float_options(trial: Trial) -> Mistakes:
    kernel = table(trial.layer.format).find(trial.layer)
    implied = (getattr(kernel.function, "__kwdefaults__", None) or {}) if kernel else {}
    for name, value in (implied | trial.layer.options).items():
        if not isinstance(value, float):
            continue

        def result(number: float, name: str = name) -> Exact | None:
            return trial.compute(options=trial.layer.options | {name: number})

        for number in _roundings(_solved(trial, result, value)):
            yield f"uses {name}={number:g} instead of {value:g}", result(number)


@general_family(rank=210)
def of_scales(trial: Trial) -> Mistakes:
    def scaled(factor: float) -> Exact | None:
        return trial.before_activation(lambda y: y * factor)

    for factor in _roundings(_solved(trial, scaled, 1.0)):
        yield f"multiplies its result by {factor:g}{_as_shift(factor)}", scaled(factor)
    if (quantization := trial.output.quantization) and quantization.per_tensor:
        step = float(quantization.scale[0])

        def moved(steps: float) -> Exact:
            return trial.changed(lambda y: y + steps * step)

        if steps := round(_solved(trial, moved, 1.0) or 0):
            zero = int(quantization.zero_point[0])
            yield f"gives its output the zero point {zero + steps} instead of {zero}", moved(steps)
    found = list(trial.numbers())
    for slot, tensor, real in found[:2] if len(found) > 1 and trial.output.quantization else ():
        if tensor.quantization and not (slots(trial) and slot == 1):

            def result(factor: float, slot: int = slot, real: Array = real) -> Exact | None:
                return trial.compute({slot: real * factor})

            for factor in _roundings(_solved(trial, result, 1.0)):
                yield f"takes {of(role(trial, slot))} scale {factor:g} times{_as_shift(factor)}", result(factor)


def _roundings(number: float | None) -> list[float]:
    """The roundest first. Of those that fit, only the first is named."""
    return [] if number is None else list(dict.fromkeys(float(f"{number:.{digits}g}") for digits in (2, 3, 7)))


def _as_shift(factor: float) -> str:
    bits = np.log2(abs(factor) or 1)
    return f", as a shift that is off by {abs(bits):g} would" if bits and bits % 1 == 0 and factor > 0 else ""


@general_family(rank=180)
def of_shifts(trial: Trial) -> Mistakes:
    """The cells that a shift leaves free hold whatever lay beside the output, so they may be anything."""
    exact = np.asarray(trial.exact.value)
    seen = None if trial.observed is None else aligned(trial.observed, exact.shape)
    if seen is None or exact.dtype.kind != "f" or exact.size < 4 * _LEAST_VALUES:
        return
    names = axis_names(exact.ndim, channel_axis(trial.layer, exact.ndim))
    real = trial.output.real(seen)
    amounts = [
        [0, *(each for each in range(-_MOST_SHIFT, _MOST_SHIFT + 1) if 0 < 3 * abs(each) <= size)]
        for size in exact.shape
    ]
    single = [{axis: amount} for axis in range(exact.ndim) for amount in amounts[axis][1:]]
    space = [axis for axis, name in enumerate(names) if name in ("row", "column")]
    double = (
        [dict(zip(space, pair, strict=True)) for pair in itertools.product(*(amounts[axis][1:] for axis in space))]
        if len(space) == 2
        else []
    )
    for shift in (*single, *double):
        target, source = [slice(None)] * exact.ndim, [slice(None)] * exact.ndim
        for axis, amount in shift.items():
            target[axis], source[axis] = (
                (slice(amount, None), slice(-amount)) if amount > 0 else (slice(amount), slice(-amount, None))
            )
        if _may_match(exact[*source], exact[*target], real[*target]):
            guess = real.copy()
            guess[*target] = exact[*source]
            parts = (
                f"{abs(amount)} {names[axis]}{'s' * (abs(amount) > 1)} {'late' if amount > 0 else 'early'}"
                for axis, amount in shift.items()
            )
            yield f"writes its output shifted: {' and '.join(parts)}", trial.giving(guess)


def _may_match(shifted: Array, unshifted: Array, seen: Array) -> bool:
    """A quick look at a few values. A shift must explain the cells that it fills, as any fits those that it frees."""
    shifted, unshifted, seen = (each.flat[:: 1 + each.size // 251] for each in (shifted, unshifted, seen))
    return bool(np.sum((shifted - seen) ** 2) < 0.5 * np.sum((unshifted - seen) ** 2))


@general_family(rank=220)
def of_parts_left_out(trial: Trial) -> Mistakes:
    """It can fit only in a part: an output that is all alike says too little for any cause."""
    yield "gives 0", trial.changed(np.zeros_like)
