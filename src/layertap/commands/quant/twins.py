"""Matching a quantized model's layers to its float twin's, by structure and weights. Names only break ties."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from layertap.base.errors import InputError
from layertap.commands.quant.units import Unit, real_values, units
from layertap.dialects.quantized import FOLDED
from layertap.graph import Graph, Tensor

#: Rounding to four bits leaves a cosine near 0.99, and another layer's weights have one near 0.
_SAME_WEIGHTS = 0.8


@dataclass(eq=False)
class Match:
    #: The float layer, and those after it that the quantizer folded in.
    chain: list[Unit]
    #: The quantized model's tensor for each one that the first of them reads.
    reads: dict[Tensor, Tensor]


def _alike(a: Tensor, b: Tensor) -> bool:
    return b.fits(a.shape) or a.fits(b.shape) or bool(a.dynamic_axes and b.dynamic_axes)


def _likeness(ours: Unit, theirs: Unit) -> float | None:
    """The cosine between the two layers' largest constants; None if they have none worth the name."""
    a, b = (max(each.learned.values(), key=lambda t: np.prod(t.shape), default=None) for each in (ours, theirs))
    if a is None or b is None or np.prod(a.shape) < 8:
        return None
    x, y = real_values(a).ravel(), real_values(b).ravel()
    return float(x @ y / (np.linalg.norm(x) * np.linalg.norm(y) or np.inf)) if x.size == y.size else 0.0


def _rounded_from(unit: Unit, match: Match) -> bool:
    """Whether rounding explains the difference between the weights. Further training moves them by many steps."""
    likeness = _likeness(unit, match.chain[0]) or 0
    if any(each.operator == "BatchNormalization" for each in match.chain):
        return bool(likeness)
    weights = max(unit.learned.values(), key=lambda t: np.prod(t.shape))
    step = np.sqrt(np.mean(weights.quantization.scale.astype(np.float64) ** 2)) if weights.quantization else 0
    rms = np.sqrt(np.mean(real_values(weights) ** 2))
    # A sine is the error as a share of the signal, after the best common factor.
    return bool(likeness > 0 and np.sqrt(max(0, 1 - likeness**2)) * rms <= max(step, 0.01 * rms))


class Twins:
    def __init__(self, graph: Graph, own: list[Unit], twin: Graph, label: str) -> None:
        self.graph, self.matches = twin, dict[Unit, Match]()
        self.units, self._used = units(twin), set[Unit]()
        self._readers, self._own_readers = _readers(self.units), _readers(own)
        self._origin: dict[Tensor, Tensor] = {}
        for unit in (each for each in self.units if each.converts and each.data):
            self._origin[unit.layer.outputs[0]] = self._source(unit.data[0])
        self._by_sources = defaultdict[frozenset[Tensor | None], list[Unit]](list)
        for unit in self.units:
            self._by_sources[frozenset(map(self._source, unit.data))].append(unit)
        self._outputs = set(twin.outputs)
        #: The float model's name for each input, and its tensor for each of the quantized model's.
        self.inputs = self._inputs(graph, label)
        self.tensors = {t: twin.named_inputs()[self.inputs[name]] for name, t in graph.named_inputs().items()}
        agreeing = weighted = 0
        for unit in own:
            if not unit.converts:
                self._match(unit)
                match = self.matches.get(unit)
                if _likeness(unit, unit) is not None:
                    weighted += 1
                    agreeing += bool(match and _rounded_from(unit, match))
            elif unit.data and unit.data[0] in self.tensors:
                self.tensors[unit.layer.outputs[0]] = self.tensors[unit.data[0]]
        if not self.matches or 2 * agreeing < weighted:
            raise InputError(
                f"{label} is a different network: {len(self.matches)} layers match, and {agreeing} of {weighted} "
                "have the same weights. Give the float model that this one was quantized from."
            )

    @property
    def left_over(self) -> list[Tensor]:
        """The float model's tensors that nothing stands for."""
        return [each.layer.outputs[0] for each in self.units if each not in self._used and not each.converts]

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

    def _match(self, unit: Unit) -> None:
        wanted = [self.tensors.get(each) for each in unit.data]

        def fits(other: Unit) -> bool:
            same = (other.operator, len(other.data), len(other.layer.outputs)) == (
                unit.operator,
                len(unit.data),
                len(unit.layer.outputs),
            )
            return same and other not in self._used and _alike(unit.layer.outputs[0], other.layer.outputs[0])

        found = [*filter(fits, self._by_sources[frozenset(wanted)])]
        if not found:
            # After a part that the converter rewrote, pick the thread up again by weights or by name.
            free = [each for each in self.units if fits(each) and all(map(_alike, each.data, unit.data))]
            found = [each for each in free if (_likeness(unit, each) or 0) > _SAME_WEIGHTS] or [
                each for each in free if each.layer.outputs[0].name == unit.layer.outputs[0].name
            ]
        if not found:
            return
        chain = [max(found, key=lambda each: self._rank(unit, each)) if len(found) > 1 else found[0]]
        following = {each.operator for each in self._next(unit, self._own_readers)}
        while len(after := self._next(chain[-1], self._readers)) == 1 and after[0].operator in FOLDED - following:
            if after[0].data != chain[-1].layer.outputs or after[0].data[0] in self._outputs:
                break
            chain.append(after[0])
        by_twin = dict(zip(wanted, unit.data, strict=True))
        reads = {t: by_twin.get(self._source(t), own) for t, own in zip(chain[0].data, unit.data, strict=True)}
        self.matches[unit] = Match(chain, reads)
        self._used.update(chain)
        self.tensors.update(zip(unit.layer.outputs, chain[-1].layer.outputs, strict=False))

    def _rank(self, unit: Unit, other: Unit) -> tuple[float, ...]:
        pairs = zip(unit.settings, other.settings, strict=False)
        small = [
            (real_values(t), real_values(other.learned[slot]))
            for slot, t in unit.learned.items()
            if slot in other.learned
        ]
        return (
            all(np.array_equal(real_values(a), real_values(b)) for a, b in pairs),
            round(_likeness(unit, other) or 0, 2),
            repr(unit.layer.options) == repr(other.layer.options),
            [self.tensors.get(each) for each in unit.data] == [*map(self._source, other.data)],
            -sum(float(np.abs(a - b).sum()) for a, b in small if a.shape == b.shape),
            unit.layer.outputs[0].name.startswith(other.layer.outputs[0].name),
        )

    def _next(self, unit: Unit, readers: dict[Tensor, list[Unit]]) -> list[Unit]:
        direct = readers[unit.layer.outputs[0]]
        return [each for reader in direct for each in (self._next(reader, readers) if reader.converts else [reader])]


def _readers(found: list[Unit]) -> dict[Tensor, list[Unit]]:
    readers = defaultdict(list)
    for unit in found:
        for tensor in dict.fromkeys(unit.data):
            readers[tensor].append(unit)
    return readers
