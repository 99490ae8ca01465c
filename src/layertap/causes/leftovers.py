"""Outputs that were never computed: they hold what was in that memory before."""

import itertools
from collections.abc import Iterator

import numpy as np

from layertap.causes.fit import Test
from layertap.judging.evidence import Evidence
from layertap.judging.measure import wrong_elements
from layertap.reference import Expected

#: Fewer bytes, or fewer different ones, can match by chance.
_LEAST_BYTES, _LEAST_VARIETY = 8, 4
_LEAST_UNWRITTEN = 16


def leftovers(evidence: Evidence) -> Iterator[str]:
    seen = evidence.observed[evidence.tensor]
    content = seen.tobytes()
    if len(content) < _LEAST_BYTES:
        return
    if not seen.any():
        yield "leaves its output unwritten, or writes only 0"
    elif evidence.tensor.quantization and np.all(seen == evidence.tensor.quantization.spread(seen.shape)[1]):
        yield "fills its output with the zero point"
    if len(set(content[:4096])) < _LEAST_VARIETY:
        return
    if evidence.earlier is not None and evidence.earlier.tobytes() == content:
        yield "leaves the previous sample's result in its output"
    operands = evidence.layer.operands
    before = itertools.takewhile(lambda each: each is not evidence.tensor, evidence.observed)
    for tensor in sorted(before, key=lambda each: each not in operands):
        other = np.ravel(evidence.observed[tensor]).view(np.uint8)
        if other[:_LEAST_BYTES].tobytes() == content[:_LEAST_BYTES] and other[: seen.nbytes].tobytes() == content:
            yield "passes its input through unchanged" if tensor in operands else f"gives a copy of {tensor.name!r}"
            return


def wrong_extent(evidence: Evidence, expected: Expected, test: Test) -> Iterator[str]:
    """The right values from the start of the output's memory, but too few of them, or too much memory."""
    seen, exact = evidence.observed[evidence.tensor].ravel(), expected.value
    if not evidence.tensor.is_numeric:
        return
    if seen.size > exact.size:
        start = seen[: exact.size].reshape(exact.shape)
        if not wrong_elements(expected, start, test.allowance).any() and len(np.unique(start)) >= _LEAST_VARIETY:
            yield "computes the right values, but makes its output too large"
    elif len(test.places) >= _LEAST_UNWRITTEN and seen.any() and not seen[test.places[0] :].any():
        yield "stops early, and leaves the rest of its output unwritten or 0"
