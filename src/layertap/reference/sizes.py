"""Operators whose output can be any size, whatever that of their inputs. They are refused before it is allocated."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from layertap.base import limits
from layertap.graph import Array

#: The slot of the operand that is the shape, or that decides it.
_SHAPES = {"FILL": 0, "BROADCAST_TO": 1, "SCATTER_ND": 2, "SPARSE_TO_DENSE": 1, "ConstantOfShape": 0, "Expand": 1}
_FACTORS = {"TILE": 1, "Tile": 1, "DILATE": 1, "ONE_HOT": 1, "OneHot": 1, "RFFT2D": 1}
_PADDINGS = {"PAD": 1, "PADV2": 1, "MIRROR_PAD": 1, "SPACE_TO_BATCH_ND": 2}
_ALWAYS_IN_PROPORTION = 2**17

#: The size of the largest tensor that is known to be real.
_vouched: ContextVar[int] = ContextVar("vouched", default=limits.ELEMENTS)


@contextlib.contextmanager
def in_step_with(arrays: Iterable[Array]) -> Iterator[None]:
    """For layers that no runtime has run, as beside a dump or under a mistake: only these arrays vouch for sizes."""
    token = _vouched.set(max((each.size for each in arrays), default=0))
    try:
        yield
    finally:
        _vouched.reset(token)


def is_in_proportion(computed: Iterable[Array], observed: Iterable[Array]) -> bool:
    """Whether it is worth computing many times over. A damaged model may compute far more than was observed."""
    largest, seen = (max((each.size for each in arrays), default=0) for arrays in (computed, observed))
    return largest <= max(_ALWAYS_IN_PROPORTION, limits.UNSEEN_FACTOR * seen)


def most_iterations() -> int:
    """A loop over a sequence takes no more turns than that has elements."""
    return min(limits.ITERATIONS, max(limits.UNSEEN_ITERATIONS, _vouched.get()))


def require(shape: Iterable[Any]) -> None:
    most = max(limits.UNSEEN_ELEMENTS, limits.UNSEEN_FACTOR * _vouched.get())
    if reason := limits.too_large(shape, min(limits.ELEMENTS, most)):
        raise ValueError(f"its result {reason}")


def check(operator: str, inputs: Sequence[Array | None]) -> None:
    """Windows, resizes and ONNX's Pad call `require` themselves."""
    given: Any = inputs
    if operator in _SHAPES:
        require(given[_SHAPES[operator]].ravel())
    elif operator in _FACTORS:
        require([given[0].size, *given[_FACTORS[operator]].ravel()])
    elif operator in _PADDINGS:
        added = [0] * (operator == "SPACE_TO_BATCH_ND") + given[_PADDINGS[operator]].astype(np.int64).reshape(
            -1, 2
        ).sum(1).tolist()
        require(size + more for size, more in zip(given[0].shape, [*added, *[0] * limits.AXES], strict=False))
    elif operator in ("RANGE", "Range"):
        start, end, step = (float(each.flat[0]) for each in given)
        require([(end - start) / step])
    elif operator.startswith("RESIZE_"):
        require([given[0].shape[0], *np.maximum(given[1], given[0].shape[1:3]), given[0].shape[-1]])
