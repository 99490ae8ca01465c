"""An output that fails as declared, and the search for an arithmetic that explains it."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from layertap.base.catalogue import Catalogue
from layertap.graph import Array, Layer, Tensor
from layertap.judging.measure import Measure, measure
from layertap.judging.observation import Values
from layertap.reference import FLOAT32, Evaluator, Expected, Precision, State, Unsupported

#: Data this much larger than any bias leaves the bias no part in the terms' squares.
_LOUD = 2.0**16


@dataclass(frozen=True)
class Candidate:
    """One arithmetic's account of an output."""

    name: str
    #: The exact result, with the precision that it was computed in, and how far this arithmetic may be from it.
    expected: Expected
    allowance: Any
    #: Whether the error is within the allowance, and has the form that this arithmetic gives it.
    explains: bool
    #: Whether that is known by computing the layer so, and not by a bound.
    replayed: bool = False
    #: Whether the runtime was expected to compute so. A layer that nothing explains is measured by that.
    presumed: bool = False
    #: Whether the model itself, or the user, asked for it.
    asked_for: bool = False
    #: Why it can't vouch for the layer, although it explains the error.
    too_wide: str | None = None
    #: Why it is a finding, although it explains the error.
    too_noisy: str | None = None


@dataclass(frozen=True)
class Attempt:
    layer: Layer
    #: As declared.
    expected: Expected
    #: In the expected shape.
    seen: Array
    #: All that the layer may read, and the part of that which was observed.
    values: Values
    observed: Values
    state: State
    #: What printing may have done to `seen`.
    blur: Any = 0.0
    finite_inputs: bool = True
    #: The short type that the user asked for, and the one that the runtime says that it uses.
    asked: str | None = None
    declared: str | None = None
    #: The arithmetics that other layers of this run have shown.
    shown: Collection[str] = ()
    #: What an operand should have been before it was rounded, if a layer computed it.
    unrounded: Callable[[Tensor], Array | None] = lambda tensor: None

    @property
    def tensor(self) -> Tensor:
        return self.expected.tensor

    @cached_property
    def error(self) -> Array:
        """Signed. It is 0 where either side is not finite."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.seen - self.expected.value, posinf=0, neginf=0)

    @cached_property
    def is_dead(self) -> bool:
        """Zeros, or any one value, are exact in every type, and so are no evidence of any."""
        return bool((self.seen == self.seen.flat[0]).all() and (self.seen.size > 1 or not self.seen.any()))

    def expects(self, name: str) -> bool:
        return name in (self.asked, self.declared)

    def stored(self, tensor: Tensor) -> Array | None:
        return self.values.get(tensor, tensor.data)

    def again(self, changed: Mapping[Tensor, Array], precision: Precision = FLOAT32) -> Expected | None:
        """The layer's result with these operands changed, or None if it has none of the same shape."""
        evaluator = Evaluator(dict(self.state), precision, quantized_too=True)
        try:
            results = evaluator.expect(self.layer, ChainMap(dict(changed), self.values), self.observed)  # type: ignore[arg-type]
        except Unsupported:
            return None
        result = next(result for result in results if result.tensor is self.tensor)
        return result if result.value.shape == self.seen.shape else None

    def measure(self, expected: Expected, allowance: Any) -> Measure:
        return measure(expected, self.seen, allowance + self.blur, self.finite_inputs)

    def fits(self, expected: Expected, allowance: Any) -> bool:
        return not self.measure(expected, allowance).wrong

    def gap(self, other: Expected) -> Array:
        """How far another result lies from the exact one."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.abs(other.value - self.expected.value), posinf=0)

    def covering(self, allowance: Any, replay: Expected, tolerance: Any) -> Array:
        """`allowance`, widened where it doesn't reach all that lies within `tolerance` of the replay."""
        return np.maximum(allowance, self.gap(replay) + np.nan_to_num(tolerance, posinf=0))

    def spread(self, data: Tensor, errors: Array) -> Array | None:
        """For each output of a sum, in its unit: the rss of what these real errors in the data add to it."""
        factor = _LOUD / (errors.max(initial=0) or 1.0)
        result = self.again({data: unrounded_steps(data, errors * factor)})
        if result is None or result.exact.rss is None:
            return None
        real, quantization = result.exact.rss() / factor, self.tensor.quantization
        return real / quantization.spread(real.shape)[0] if quantization else real


def unrounded_steps(tensor: Tensor, real: Array) -> Array:
    """Real values as the tensor would store them, but neither rounded nor saturated."""
    if tensor.quantization is None:
        return real
    scale, zero = tensor.quantization.spread(real.shape)
    return real / scale + zero


_ARITHMETICS = Catalogue[Callable[[Attempt], Iterator[Candidate]]]("layertap.judging.arithmetics")
#: The lowest `rank` is tried first: give it to those that are replayed, and to the tightest.
arithmetic = _ARITHMETICS.add


def find_arithmetic(attempt: Attempt) -> Candidate | None:
    """The first that explains the error, or else the one that the layer was expected to be computed in."""
    presumed = None
    with np.errstate(all="ignore"):
        for function in _ARITHMETICS:
            for candidate in function(attempt):
                if candidate.explains:
                    return candidate
                if candidate.presumed:
                    presumed = presumed or candidate
    return presumed
