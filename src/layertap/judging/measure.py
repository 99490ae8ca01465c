"""Comparing one observed tensor with what it should be."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from layertap.base.errors import InputError
from layertap.graph import Array, Tensor
from layertap.judging.distance import aligned, widened
from layertap.judging.evidence import Evidence
from layertap.reference import Expected


@dataclass(frozen=True)
class Tolerance:
    """The user's own allowances, in place of the derived ones."""

    atol: float | None = None
    rtol: float | None = None
    steps: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{name} must be a number from 0 up, not {value}.")

    def applies_to(self, tensor: Tensor) -> bool:
        if tensor.quantization:
            return self.steps is not None
        return tensor.is_float and (self.atol, self.rtol) != (None, None)

    def allowance(self, expected: Expected) -> Any:
        if not self.applies_to(expected.tensor):
            return expected.allowance
        own: Any = self.steps
        if not expected.tensor.quantization:
            with np.errstate(invalid="ignore"):
                own = (self.atol or 0.0) + (self.rtol or 0.0) * np.abs(expected.value)
        undefined = expected.exact.extra
        return own if undefined is None else np.where(np.isinf(undefined), np.inf, own)


@dataclass
class Measure:
    """How a tensor compares, at the element that is furthest out for its allowance."""

    tensor: Tensor
    size: int
    error: float = 0.0
    allowance: float = 0.0
    position: tuple[int, ...] = ()
    observed: Any = 0
    exact: Any = 0
    wrong: int = 0
    #: Elements for which there is no right answer, as after NaN.
    undefined: int = 0
    #: Those of them that are NaN by definition, and numbers in the runtime's result.
    swallowed: int = 0
    #: Elements whose exact value is too large for the type.
    overflowed: int = 0
    #: Set when the tensors can't be compared element by element.
    mismatch: str | None = None
    #: Kept if something is wrong.
    evidence: Evidence | None = None

    @property
    def severity(self) -> float:
        """The error as a multiple of the allowance."""
        return self.error / self.allowance if self.allowance else math.inf if self.error else 0.0


def unit(tensor: Tensor) -> Literal["steps", "absolute"]:
    return "steps" if tensor.quantization else "absolute"


def measure(expected: Expected, observed: Array, allowance: Any, finite_inputs: bool = True) -> Measure:
    tensor, exact = expected.tensor, _target(expected)
    seen = aligned(observed, exact.shape)
    if seen is None:
        shapes = f"its output has shape {list(observed.shape)}, but should have {list(exact.shape)}"
        return Measure(tensor, exact.size, math.inf, wrong=max(1, exact.size), mismatch=shapes)
    result = Measure(tensor, exact.size)
    if not exact.size:
        return result
    with np.errstate(all="ignore"):
        error = _errors(exact, seen)
        worst = _worst(error, allowance)
        # Nearly always the worst element is finite and right, and then no other needs a look.
        is_right = error[worst] <= np.broadcast_to(allowance, error.shape)[worst] < np.inf
        if not is_right or expected.precision.is_short or expected.exact.extra is not None:
            error, allowance = _with_limits(result, expected, seen, error, allowance, finite_inputs)
            worst = _worst(error, allowance)
    result.error, result.allowance = float(error[worst]), float(np.broadcast_to(allowance, error.shape)[worst])
    result.position = tuple(map(int, worst[: exact.ndim]))
    result.observed, result.exact = seen[result.position].item(), exact[result.position].item()
    result.wrong = int(np.count_nonzero(error > allowance)) if result.error > result.allowance else 0
    return result


def _worst(error: Array, allowance: Any) -> tuple[Any, ...]:
    """The element that is furthest out for its allowance. NaN counts as furthest."""
    if np.ndim(allowance) == 0:
        return np.unravel_index(error.argmax(), error.shape)
    shares = error / allowance
    worst = shares.argmax()
    if np.isnan(shares.flat[worst]):
        # No error is within no allowance.
        worst = (error / np.maximum(allowance, 1e-300)).argmax()
    return np.unravel_index(worst, error.shape)


def wrong_elements(expected: Expected, seen: Array, allowance: Any) -> Array:
    """A mask of what `measure` counts as wrong. `seen` has the expected shape."""
    if not seen.size:
        return np.zeros(seen.shape, bool)
    with np.errstate(all="ignore"):
        error = _errors(_target(expected), seen)
        error, allowance = _with_limits(Measure(expected.tensor, seen.size), expected, seen, error, allowance, True)
    return np.reshape(error > allowance, seen.shape)


def _target(expected: Expected) -> Array:
    """Plain integers are compared as they are stored, and all else with its unrounded value."""
    return expected.value if expected.tensor.quantization or expected.tensor.is_float else expected.stored


def _errors(exact: Array, seen: Array) -> Array:
    gaps = np.atleast_1d(np.subtract(seen, widened(exact), order="C"))
    error = np.abs(gaps) if gaps.dtype.kind == "c" else np.abs(gaps, out=gaps)
    if exact.dtype.kind in "iu" and exact.itemsize == 8:
        # float64 can't tell large neighbours apart.
        return np.maximum(error, seen != exact)
    return error


def _with_limits(
    result: Measure, expected: Expected, seen: Array, error: Array, allowance: Any, finite_inputs: bool
) -> tuple[Array, Any]:
    """Each element's error and allowance. It counts undefined and overflowed elements into `result`."""
    if np.isfinite(error.max()) and np.isfinite(np.max(allowance)) and not _reaches_limit(expected):
        return error, allowance
    return _beyond_finite(result, expected, seen, error, allowance, finite_inputs)


def _reaches_limit(expected: Expected) -> bool:
    value, largest = expected.value, expected.precision.largest
    return (
        expected.tensor.is_float and value.dtype.kind == "f" and max(float(value.max()), -float(value.min())) > largest
    )


def _beyond_finite(
    result: Measure, expected: Expected, seen: Array, error: Array, allowance: Any, finite_inputs: bool
) -> tuple[Array, Array]:
    """Errors and allowances where NaN, infinity or overflow is involved."""
    exact, seen, largest = widened(expected.value), widened(seen), expected.precision.largest
    infinite = np.isinf(exact) & finite_inputs
    undefined = (np.isnan(exact) | ~np.isfinite(allowance)) & ~infinite & ~(seen == exact)
    agreed = seen == exact
    if expected.tensor.is_float:
        # LiteRT clamps to the largest float where others give infinity.
        off_scale = ~(np.abs(seen) < largest)
        same_side = np.sign(seen.real) == np.sign(exact.real)
        too_large = np.abs(exact) + np.where(infinite, 0, allowance) > largest
        # A sum can overflow on its way to a small result: the allowance is in step with its terms.
        on_the_way = ~np.isfinite(seen) & (allowance / expected.precision.unit > 8 * largest) & ~infinite
        escaped = off_scale & ((too_large & (same_side | np.isnan(seen))) | on_the_way) & ~undefined
        # Just beyond the largest number, a value still rounds to it.
        beyond = np.abs(exact) > largest * (1 + expected.precision.unit)
        result.overflowed = int(np.count_nonzero(escaped & np.isfinite(exact) & (beyond | ~np.isfinite(seen))))
        agreed = agreed | escaped
    result.undefined = int(np.count_nonzero(np.broadcast_to(undefined, error.shape)))
    result.swallowed = int(np.count_nonzero(np.isnan(exact) & (np.abs(seen) < largest) & ~expected.left_open))
    error = np.where(undefined | agreed, 0, np.where(np.isnan(error), np.inf, error))
    return error, np.where(np.isfinite(allowance), allowance, 0) + np.zeros(error.shape)
