"""Matching a quantized model's layers to its float twin's, by structure and weights. Names only break ties."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from layertap.base.errors import InputError
from layertap.dialects.quantized import FOLDED
from layertap.graph import Graph, Layer, Tensor, ancestors
from layertap.quantization.pairing.dynamic import is_bias_add, other_readings
from layertap.quantization.pairing.fused import Trial
from layertap.quantization.pairing.likeness import Likeness, weights_of
from layertap.quantization.pairing.units import Unit, real_values, units

#: Rounding to four bits leaves a cosine near 0.99, and another layer's weights have one near 0.
_SAME_WEIGHTS = 0.8
#: Attention with rotary positions and a cache is about 150 layers.
_LARGEST_REGION = 400


@dataclass(eq=False)
class Match:
    #: The float layer, and those after it that the quantizer folded in.
    chain: list[Unit]
    #: The quantized model's tensor for each one that the chain reads from outside.
    reads: dict[Tensor, Tensor]
    #: Whether the chain is a whole region, in the twin's order, that ends with the layer which gives the first output.
    fused: bool = False


def _alike(a: Tensor, b: Tensor) -> bool:
    return b.fits(a.shape) or a.fits(b.shape) or bool(a.dynamic_axes and b.dynamic_axes)


def _same_constants(unit: Unit, other: Unit) -> bool:
    ours, theirs = ({slot: tensor.shape for slot, tensor in each.learned.items()} for each in (unit, other))
    return ours == theirs


def _carries_reals(tensor: Tensor) -> bool:
    return tensor.is_float or tensor.quantization is not None


class Twins:
    def __init__(self, graph: Graph, own: list[Unit], twin: Graph, label: str) -> None:
        self.graph, self.matches = twin, dict[Unit, Match]()
        self.units, self._used = units(twin), set[Unit]()
        self._readers, self._own_readers = _readers(self.units), _readers(own)
        self._makers = {tensor: unit for unit in self.units for tensor in unit.layer.outputs}
        self._origin: dict[Tensor, Tensor] = {}
        for unit in (each for each in self.units if each.converts and each.data):
            self._origin[unit.layer.outputs[0]] = self._source(unit.data[0])
        self._by_sources = defaultdict[frozenset[Tensor | None], list[Unit]](list)
        for unit in self.units:
            self._by_sources[frozenset(map(self._source, unit.data))].append(unit)
        self._model, self._outputs, self._own_outputs = graph, set(twin.outputs), set(graph.outputs)
        self._likeness = Likeness()
        #: For each layer with weights, whether they are the twin's.
        self._agrees: dict[Unit, bool] = {}
        #: The float model's name for each input, and its tensor for each of the quantized model's.
        self.inputs = self._inputs(graph, label)
        self.tensors = {t: twin.named_inputs()[self.inputs[name]] for name, t in graph.named_inputs().items()}
        #: The quantized model's units as the twin has them: a product may have taken in the Add of its bias.
        self.own: list[Unit] = []
        taken_in = set[Layer]()
        for unit in own:
            if unit.layer not in taken_in:
                self.own.append(self._place(unit))
                taken_in.update(self.own[-1].members)
        agreeing, weighted = sum(self._agrees.values()), len(self._agrees)
        if not self.matches or 2 * agreeing < weighted:
            raise InputError(
                f"{label} is a different network: {len(self.matches)} layers match, and {agreeing} of {weighted} "
                "have the same weights. Give the float model that this one was quantized from."
            )

    @property
    def left_over(self) -> list[Tensor]:
        """The float model's tensors of real values that nothing stands for."""
        unused = [unit.layer.outputs[0] for unit in self.units if unit not in self._used and not unit.converts]
        return list(filter(_carries_reals, unused))

    def _source(self, tensor: Tensor) -> Tensor:
        return self._origin.get(tensor, tensor)

    def _inputs(self, graph: Graph, label: str) -> dict[str, str]:
        left, found = self.graph.named_inputs(), {}
        for name, tensor in sorted(graph.named_inputs().items(), key=lambda item: item[0] not in left):
            fitting = [key for key, other in left.items() if _alike(tensor, other)]
            if fitting:
                found[name] = (
                    next((key for key in fitting if key in name or name in key), fitting[0])
                    if name not in fitting
                    else name
                )
                del left[found[name]]
        if left or len(found) < len(graph.inputs):
            ours, theirs = (", ".join(t.describe() for t in each.inputs) for each in (graph, self.graph))
            raise InputError(
                f"{label} is a different network: it takes {theirs}, and the model takes {ours}. "
                "Give the float model that this one was quantized from."
            )
        return found

    def _place(self, unit: Unit) -> Unit:
        """Match the unit if it can be. The result is the reading of it that the twin bears out."""
        if unit.converts:
            self._look_through(unit)
        elif found := self._counterpart(unit):
            unit, other = found
            self._match(unit, other)
        elif unit.operator == "Cast" and not any(map(_carries_reals, (*unit.data, *unit.layer.outputs))):
            # Fused operators take their indices as int32.
            self._look_through(unit)
        elif self.graph.format == "onnx" and _carries_reals(unit.layer.outputs[0]):
            self._match_region(unit)
        if unit not in self.matches and not unit.converts and weights_of(unit):
            self._agrees[unit] = False
        return unit

    def _look_through(self, unit: Unit) -> None:
        if unit.data and unit.data[0] in self.tensors:
            self.tensors[unit.layer.outputs[0]] = self.tensors[unit.data[0]]

    def _fits(self, unit: Unit, other: Unit) -> bool:
        return (
            (other.operator, len(other.data)) == (unit.operator, len(unit.data))
            and len(other.layer.outputs) == len(unit.layer.outputs)
            and other not in self._used
            and not other.converts
            and _alike(unit.layer.outputs[0], other.layer.outputs[0])
        )

    def _counterpart(self, unit: Unit) -> tuple[Unit, Unit] | None:
        """A reading of the unit, and the one layer of the twin that does the same."""
        result = unit.layer.outputs[0]
        readings = [unit, *other_readings(unit, [] if result in self._own_outputs else self._own_readers[result])]

        def fitting(others: list[Unit]) -> list[tuple[Unit, Unit]]:
            pairs = [(reading, other) for reading in readings for other in others if self._fits(reading, other)]
            return [(reading, other) for reading, other in pairs if reading is unit or _same_constants(reading, other)]

        found = fitting(self._by_sources[frozenset(self.tensors.get(each) for each in unit.data)])
        if not found:
            # After a part that the converter rewrote, pick the thread up again by weights or by name.
            free = [pair for pair in fitting(self.units) if all(map(_alike, pair[1].data, unit.data))]
            found = [pair for pair in free if self._likeness.cosine(*pair) > _SAME_WEIGHTS]
            found = found or [pair for pair in free if pair[1].layer.outputs[0].name == result.name]
        if len(found) > 1:
            return max(found, key=lambda pair: self._rank(*pair))
        return found[0] if found else None

    def _match(self, unit: Unit, other: Unit) -> None:
        chain = [other]
        if unit.operator == "MatMul" and 2 in unit.learned:
            # The product has taken its bias in, and the twin's has not.
            chain += filter(is_bias_add, self._readers[other.layer.outputs[0]][:1])
        following = {each.operator for each in self._next(unit, self._own_readers)}
        while len(after := self._next(chain[-1], self._readers)) == 1 and after[0].operator in FOLDED - following:
            if after[0].data != chain[-1].layer.outputs or after[0].data[0] in self._outputs:
                break
            chain.append(after[0])
        by_twin = {self.tensors.get(tensor): tensor for tensor in unit.data}
        reads = {t: by_twin.get(self._source(t), own) for t, own in zip(other.data, unit.data, strict=True)}
        self.matches[unit] = Match(chain, reads)
        self._used.update(chain)
        self.tensors.update(zip(unit.layer.outputs, chain[-1].layer.outputs, strict=False))
        if weights_of(unit):
            self._agrees[unit] = self._likeness.is_rounded_from(unit, chain)

    def _rank(self, unit: Unit, other: Unit) -> tuple[float, ...]:
        pairs = zip(unit.settings, other.settings, strict=False)
        return (
            all(np.array_equal(real_values(a), real_values(b)) for a, b in pairs),
            round(self._likeness.cosine(unit, other), 2),
            _same_constants(unit, other),
            repr(unit.layer.options) == repr(other.layer.options),
            [self.tensors.get(each) for each in unit.data] == [*map(self._source, other.data)],
            -self._likeness.distance(unit, other),
            unit.layer.outputs[0].name.startswith(other.layer.outputs[0].name),
        )

    @functools.cached_property
    def _trial(self) -> Trial:
        return Trial(self._model, self.graph, self.tensors)

    def _match_region(self, unit: Unit) -> None:
        """Match a fused layer to all of the twin's layers between its inputs and its result."""
        first, *others = unit.layer.outputs
        candidates = self._downstream(unit)
        result = self._trial.result(first) if candidates else None
        equal = [] if result is None else self._trial.equal(unit, result, candidates)
        # A layer that changes nothing here, such as a bias of zeros, is inside unless the model has it too.
        following = {each.operator for each in self._next(unit, self._own_readers)}
        inside = equal[:1] + list(takewhile(lambda t: self._makers[t].operator not in following, equal[1:]))
        last = inside[-1] if inside else next((t for t in candidates if t.name == first.name), None)
        match = last and self._region(unit, last)
        if not (last and match):
            return
        self.matches[unit], self.tensors[first] = match, self._source(last)
        self._used.update(match.chain)
        if weights_of(unit) and result is not None:
            self._agrees[unit] = bool(equal)
        made = [tensor for member in match.chain for tensor in member.layer.outputs]
        for tensor in filter(_carries_reals, others):
            result = self._trial.result(tensor)
            equal = [] if result is None else self._trial.equal(unit, result, made)
            if found := equal or [other for other in made if other.name == tensor.name]:
                self.tensors[tensor] = self._source(found[-1])

    def _downstream(self, unit: Unit) -> list[Tensor]:
        """The twin's free tensors that follow from what the unit reads, in their order."""
        makers = self._model.producers()
        before = ancestors(unit.layer.outputs[:1], makers, self.tensors.__contains__)
        reached = {self.tensors[tensor] for layer in before for tensor in layer.operands if tensor in self.tensors}
        found: list[Tensor] = []
        for other in self.units:
            if reached.intersection(other.data) and (other.converts or other not in self._used):
                reached.update(other.layer.outputs)
                found += [] if other.converts else other.layer.outputs
        return found[:_LARGEST_REGION]

    def _region(self, unit: Unit, last: Tensor) -> Match | None:
        """The twin's layers that give `last`, back to tensors that the model has too."""
        # The model may hold a tensor in several types. What the unit itself reads goes before any other.
        held = [tensor for tensor in (*self.tensors, *unit.data) if tensor in self.tensors]
        ours = {self.tensors[tensor]: tensor for tensor in held}
        members, reads, pending = set[Unit](), dict[Tensor, Tensor](), [last]
        while pending:
            tensor = pending.pop()
            if self._source(tensor) in ours:
                reads[tensor] = ours[self._source(tensor)]
            elif tensor not in self._makers:
                return None
            elif self._makers[tensor] not in members:
                members.add(self._makers[tensor])
                pending += self._makers[tensor].data
        return Match([other for other in self.units if other in members], reads, fused=True) if members else None

    def _next(self, unit: Unit, readers: dict[Tensor, list[Unit]]) -> list[Unit]:
        direct = readers[unit.layer.outputs[0]]
        return [each for reader in direct for each in (self._next(reader, readers) if reader.converts else [reader])]


def _readers(found: list[Unit]) -> dict[Tensor, list[Unit]]:
    readers = defaultdict(list)
    for unit in found:
        for tensor in dict.fromkeys(unit.data):
            readers[tensor].append(unit)
    return readers
