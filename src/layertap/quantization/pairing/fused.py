"""Finding the twin's tensor that a fused layer gives, by running both on a small made-up sample.

A fusion may rename its result, and no list of patterns would hold every fusion. The sample is made up so that each
process finds the same twins, whatever data it is given.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from layertap.graph import Array, Graph, Tensor, ancestors, numpy_type
from layertap.quantization.decibels import decibels
from layertap.quantization.pairing.units import Unit
from layertap.reference import Evaluator, Unsupported

#: The same computation agrees this well in float16, and with weights of four bits. Another one is near 0 dB.
_FLOAT_DB, _QUANTIZED_DB = 40, 10
#: The search goes this many layers past a tensor that agrees, as a small bias may still be to come.
_FURTHER = 8
#: The made-up size of a dynamic axis of a sequence, and of an image.
_LENGTH, _SIDE = 6, 32


def _made_up(tensor: Tensor, random: np.random.Generator) -> Array:
    shape = list(tensor.shape)
    for axis in tensor.dynamic_axes:
        is_batch = axis == 0 and len(shape) > 1
        shape[axis] = 1 if is_batch else _SIDE if len(shape) > 3 else _LENGTH
    if tensor.is_float:
        return tensor.stored(random.normal(size=shape))
    # Ones and then a zero are valid as tokens, as their types, and as a mask.
    values = np.ones(shape, numpy_type(tensor.dtype))
    if values.size > 1:
        values[..., -1] = 0
    return values


class _Run:
    """A graph on the reference, which computes only what is asked for."""

    def __init__(self, graph: Graph) -> None:
        self.producers, self.values = graph.producers(), dict[Tensor, Array]()
        self._order = {layer: position for position, layer in enumerate(graph.layers)}
        self._failed = set[Tensor]()

    def value(self, tensor: Tensor) -> Array | None:
        """What it stores, or None if the reference can't compute it."""
        needed = ancestors([tensor], self.producers, self.values.__contains__)
        for layer in sorted(needed, key=self._order.__getitem__):
            if self._failed.intersection(layer.outputs):
                return None
            try:
                Evaluator(bounds=False).advance([layer], self.values)
            except Unsupported:
                self._failed.update(layer.outputs)
                return None
        return self.values.get(tensor)


class Trial:
    """Both models on one sample. Each layer under trial reads the twin's values, so that no loss accumulates."""

    def __init__(self, graph: Graph, twin: Graph, known: Mapping[Tensor, Tensor]) -> None:
        """`known` has the twin's tensor for each of the model's, and grows as the matching goes on."""
        self._ours, self._theirs, self._known = _Run(graph), _Run(twin), known
        random = np.random.default_rng(0)
        self._theirs.values |= {tensor: _made_up(tensor, random) for tensor in twin.inputs if tensor.is_numeric}

    def result(self, tensor: Tensor) -> Array | None:
        """The real values of one of the model's tensors. None if it can't be computed, or says nothing."""
        for layer in ancestors([tensor], self._ours.producers, self._can_be_given):
            for operand in filter(self._can_be_given, layer.operands):
                theirs = self._known[operand]
                given = self._theirs.value(theirs)
                if given is None:
                    return None
                self._ours.values[operand] = operand.stored(theirs.real(given))
        stored = self._ours.value(tensor)
        if stored is None:
            return None
        real = tensor.real(stored)
        return real if np.isfinite(real).all() and real.any() else None

    def _can_be_given(self, tensor: Tensor) -> bool:
        lost_its_scale = tensor.dtype in ("int8", "uint8") and not tensor.quantization
        return tensor in self._known and not lost_its_scale

    def equal(self, unit: Unit, result: Array, candidates: Iterable[Tensor]) -> list[Tensor]:
        """The candidates that agree best with a result of `unit`, in their order. Empty if none agrees."""
        tensors: Sequence[Tensor] = [*unit.learned.values(), *unit.data, *unit.layer.outputs]
        is_packed = any(tensor.dtype == "uint8" for tensor in unit.settings)
        is_quantized = unit.dynamic or is_packed or any(tensor.quantization for tensor in tensors)
        best: float = _QUANTIZED_DB if is_quantized else _FLOAT_DB
        found, passed = list[Tensor](), 0
        for candidate in candidates:
            agreement = self._agreement(result, candidate)
            if agreement > best:
                best, found, passed = agreement, [candidate], 0
            elif agreement == best:
                found.append(candidate)
            elif found and (passed := passed + 1) == _FURTHER:
                break
        return found

    def _agreement(self, result: Array, candidate: Tensor) -> float:
        stored = self._theirs.value(candidate) if candidate.is_float else None
        if stored is None or stored.shape != result.shape or not np.isfinite(stored).all():
            return -math.inf
        exact = candidate.real(stored)
        return decibels(float(np.sum(exact**2)), float(np.sum((exact - result) ** 2)))
