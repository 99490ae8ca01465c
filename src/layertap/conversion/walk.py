"""Running the converted model beside the source's values. Each tensor that pairs takes the source's value, so that the
next pair shows the own error of the few layers between them.
"""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from layertap.conversion.index import Index, Match
from layertap.conversion.likeness import gap, is_telling
from layertap.conversion.rounding import Agreement, Noise, agreement, last_rounding, storable, with_own_masks
from layertap.conversion.side import Side, real, rearranges
from layertap.dialects.quantized import FOLDED
from layertap.graph import Array, Layer, Tensor

#: Values further apart than this share are not worth the noisy runs: in float32, in a short float, and quantized.
_NEAR, _NEAR_IF_SHORT, _NEAR_IF_QUANTIZED = 2.0**-5, 2.0**-3, 2.0**-1
#: Quantizers change weights and biases on purpose. An own error below this share is for `quant` to judge.
_SLIGHT_IF_QUANTIZED = 2.0**-3


@dataclass(frozen=True)
class Pair:
    match: Match
    agreement: Agreement
    #: The converted tensor's real values, before it took the source's.
    own: Array
    #: The layers since the pairs before it, on each side.
    layers: list[Layer]
    source_layers: list[Layer]
    #: Whether it is new evidence: its values can't agree by chance, and are no earlier pair's again.
    is_telling: bool


class Walk:
    def __init__(self, index: Index, converted: Side, inputs: dict[Tensor, Match]) -> None:
        """`converted` has run by itself already."""
        self.index, self.source, self.side, self.model = index, index.source, converted, converted.model
        self.values = {tensor: each for tensor, each in converted.values.items() if self._is_constant(tensor)}
        self.done = set(self.model.constant)
        self.pairs: dict[Tensor, Pair] = {}
        #: The source's tensors that have a pair, with their kin.
        self.taken: set[Tensor] = set()
        #: On each side, the tensors without a pair from which a later pair was computed rightly.
        self.vouched: set[Tensor] = set()
        #: The tensors that a search has given the source's value.
        self.mended: set[Tensor] = set()
        self._is_trial = False
        models = self.model, self.source.model
        self.near = _NEAR_IF_SHORT if any(model.precision.is_short for model in models) else _NEAR
        self.near = _NEAR_IF_QUANTIZED if any(model.is_quantized for model in models) else self.near
        self._listen()
        for tensor, match in inputs.items():
            self.values[tensor] = converted.values[tensor]
            self.anchor(tensor, match, Agreement(True, 0.0, 0.0, 0.0))
        self.values |= {tensor: converted.values[tensor] for tensor in self.model.graph.inputs if tensor not in inputs}

    def _is_constant(self, tensor: Tensor) -> bool:
        return self.model.producers.get(tensor) in self.model.constant

    def _listen(self) -> None:
        self._noises = (
            Noise(self.side, self.values, self.pairs.__contains__, self.source.model),
            Noise(self.source, self.source.values, self.taken.__contains__, self.model),
        )

    def fork(self) -> "Walk":
        """A walk to try something on."""
        other = copy.copy(self)
        other.values, other.pairs = dict(self.values), dict(self.pairs)
        other.done, other.taken, other.vouched = set(self.done), set(self.taken), set(self.vouched)
        other._is_trial = True
        other._listen()
        return other

    @property
    def hands_over(self) -> bool:
        """Whether the converted model is quantized and the source is not, so that only gross faults can show."""
        return self.model.is_quantized and not self.source.model.is_quantized

    @property
    def pending(self) -> list[Layer]:
        return [layer for layer in self.model.graph.operations if layer not in self.done]

    def is_settled(self, tensor: Tensor) -> bool:
        """For a tensor of either side."""
        return tensor in self.pairs or tensor in self.taken or tensor in self.vouched

    def real(self, tensor: Tensor) -> Array | None:
        return real(tensor, self.values[tensor]) if tensor in self.values else None

    def stalls(self, patience: float) -> Iterator[None]:
        """Run on. It yields when so many layers in a row have found no pair, then ever more rarely, and at the end."""
        since, limit = 0, patience
        for layer in self.pending:
            if since >= limit:
                yield
                limit *= 2
            if any(pair.is_telling for pair in self.step(layer)):
                since, limit = 0, patience
            elif self.computes(layer) and layer.outputs[0] in self.values:
                since += 1
        yield

    def computes(self, layer: Layer) -> bool:
        """Whether it makes new values from the inputs'."""
        return not rearranges(layer) and not self.model.data.isdisjoint(layer.outputs)

    def step(self, layer: Layer) -> list[Pair]:
        """Compute one layer, afresh, and pair what it gives."""
        self.done.add(layer)
        results = self.side.compute(layer, self.values)
        for tensor in (each for each in layer.outputs if each not in self.pairs):
            self.values.pop(tensor, None)
            if tensor in results:
                self.values[tensor] = results[tensor]
        fresh = [each for each in layer.outputs if each in results and each in self.model.data]
        return [pair for tensor in fresh if tensor not in self.pairs and (pair := self._pair(tensor))]

    def _pair(self, tensor: Tensor) -> Pair | None:
        for match in self.index.near(tensor, real(tensor, self.values[tensor]), self.near, self.is_settled):
            found = self.compare(tensor, match)
            if found.agrees:
                return self.anchor(tensor, match, found)
        return None

    def compare(self, tensor: Tensor, match: Match) -> Agreement:
        """Whether the tensor has the source's values, but for both sides' rounding since their last pairs."""
        if tensor not in self.values:
            return Agreement(False, np.inf, 0.0, 0.0)
        pair = self.pairs.get(tensor)
        if pair and np.array_equal(self.index.values(pair.match), self.index.values(match), equal_nan=True):
            return pair.agreement
        ours = pair.own if pair else real(tensor, self.values[tensor])
        theirs = storable(tensor, with_own_masks(ours, self.index.values(match)))
        ours = storable(match.tensor, ours)
        least = last_rounding((tensor, match.tensor), theirs, self.source.model.recorded_in.unit)
        if self.hands_over and gap(ours, theirs) <= _SLIGHT_IF_QUANTIZED:
            return replace(agreement(ours, theirs, least, None), agrees=True)
        if self._is_trial and (self.model.is_quantized or self.source.model.is_quantized):
            # What only that much noise explains confirms nothing.
            return agreement(ours, theirs, least, None)
        own, other = self._noises
        return agreement(ours, theirs, least, lambda draw: (own.shift(tensor, draw), other.shift(match.tensor, draw)))

    def anchor(self, tensor: Tensor, match: Match, found: Agreement) -> Pair:
        """Give the tensor the source's value."""
        match = self._past_its_activation(tensor, match) if tensor.quantization else match
        theirs, root = self.index.values(match), self.index.roots.get(match.tensor, match.tensor)
        own = self.pairs[tensor].own if tensor in self.pairs else self.real(tensor)
        layers = self.model.behind([tensor], self.is_settled)
        source_layers = [] if root in self.taken else self.source.model.behind([root], self.is_settled)
        is_new = root not in self.taken and is_telling(theirs)
        if own is None or (found.agrees and not found.error):
            own = theirs
        pair = self.pairs[tensor] = Pair(match, found, own, layers, source_layers, is_new)
        self.values[tensor] = self._unrounded(tensor, with_own_masks(own, theirs))
        self.taken.update(self.index.kin.get(root, ()))
        if found.agrees and is_telling(theirs):
            self.vouched.update(self._read_inside(layers), self._read_inside(source_layers))
        if is_new:
            for noise in self._noises:
                noise.forget()
        return pair

    def _past_its_activation(self, tensor: Tensor, match: Match) -> Match:
        """A range that ends where the source's next ReLU does has taken its place."""
        readers = self.source.model.readers[match.tensor]
        if len(readers) != 1 or readers[0].operator not in FOLDED or readers[0].outputs[0] not in self.index.roots:
            return match
        later = replace(match, tensor=readers[0].outputs[0])
        before, after = (storable(tensor, self.index.values(each)) for each in (match, later))
        return later if np.allclose(before, after, 2.0**-20, 0) else match

    @staticmethod
    def _read_inside(layers: list[Layer]) -> set[Tensor]:
        made = {tensor for layer in layers for tensor in layer.outputs}
        return made.intersection(tensor for layer in layers for tensor in layer.operands)

    def _unrounded(self, tensor: Tensor, values: Array) -> Array:
        """In the tensor's unit, but neither rounded nor clipped, so that no loss here is the next layer's error."""
        if tensor.dtype in ("float16", "bfloat16"):
            return values.astype(np.float32, copy=False)
        results = [each for reader in self.model.readers[tensor] for each in reader.outputs]
        if tensor.quantization and all(each.is_float or each.quantization for each in results):
            scale, zero = tensor.quantization.spread(values.shape)
            return np.asarray(values / scale + zero)
        return tensor.stored(values * 1.0 if tensor.quantization else values)

    def following(self, tensor: Tensor) -> list[Layer]:
        """In order, the layers that have run and that depend on the tensor by no other pair."""
        changed, found = {tensor}, []
        for layer in self.model.graph.layers[self.model.order[self.model.producers[tensor]] + 1 :]:
            if layer in self.done and not changed.isdisjoint(layer.operands):
                outputs = [each for each in layer.outputs if not self._holds(each)]
                found += [layer] * bool(outputs)
                changed.update(outputs)
        return found

    def _holds(self, tensor: Tensor) -> bool:
        """A pair stands when what it was computed from changes, unless it was only that again, or chance."""
        pair = self.pairs.get(tensor)
        return pair is not None and (pair.is_telling or tensor in self.mended)

    def undo(self, layers: Iterable[Layer]) -> None:
        """Have the layers run again."""
        for layer in layers:
            self.done.discard(layer)
            for tensor in layer.outputs:
                if not self._holds(tensor):
                    self.pairs.pop(tensor, None)
                    self.values.pop(tensor, None)
                    self.vouched.discard(tensor)
        for noise in self._noises:
            noise.forget()
