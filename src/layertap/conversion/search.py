"""Where pairs stop: finding the tensor at which the source's value makes the converted model agree again."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from layertap.conversion.index import Match
from layertap.conversion.layouts import resized
from layertap.conversion.rounding import Agreement
from layertap.conversion.side import Model, rearranges
from layertap.conversion.walk import Walk
from layertap.graph import Layer, Tensor

#: Each round looks so many layers deep behind the last pairs, and lets a trial run so many without a new pair.
_ROUNDS = ((4, 4), (16, 16), (64, 48))
#: For each tensor, so many of the source's are tried for their likeness, and as many for being next in line.
_CANDIDATES = 3
#: One search computes about as much as two runs of the model, or this many elements. A layer counts for some at least.
_LEAST_EFFORT, _LEAST_ELEMENTS = 2**24, 2**13
_RUNS_IF_QUANTIZED = 4
_ASSUMED = Agreement(False, math.inf, 0.0, 0.0)


@dataclass(frozen=True)
class Mend:
    """A tensor of the converted model, and the value that it should have."""

    tensor: Tensor
    match: Match


class Search:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._effort = max(_LEAST_EFFORT, 2 * sum(map(self._cost, walk.model.graph.operations)))

    def find(self) -> Mend | None:
        """The first tensor without a pair whose mending makes a later layer pair, through weights or other data."""
        walk = self._walk
        waiting = (tensor for layer in walk.pending for tensor in layer.operands)
        ends = [each for each in (*walk.model.graph.outputs, *waiting) if self._is_lost(each)]
        layers = walk.model.behind(ends, walk.is_settled)
        ours = _depths(walk.model, layers)
        if walk.hands_over:
            # A coarse quantization ends the pairs again and again, and no value of the source mends that.
            self._effort = min(self._effort, _RUNS_IF_QUANTIZED * sum(map(self._cost, layers)))
        source = walk.source.model
        unsettled = [layer for layer in source.graph.operations if not all(map(walk.is_settled, layer.outputs))]
        theirs = self._roots(_depths(source, unsettled))
        for depth, patience in _ROUNDS if ours else ():
            roots = [root for root, own in theirs.items() if own <= 4 * depth]
            tensors = [each for each in sorted(ours, key=ours.__getitem__) if 0 < ours[each] <= depth]
            lost = [each for each in tensors if not walk.is_settled(each)]
            # A last pair may have a value of the source, but not the one that its readers need.
            last_pairs = [each for each in ours if each in walk.pairs and depth == _ROUNDS[0][0]]
            for mend in _usual_layouts_first(self._mends([*lost, *last_pairs], roots)):
                if self._confirms(mend, patience, None):
                    return mend
            if max(ours.values()) <= min(depth, patience):
                break
        return None

    def narrowed(self, mend: Mend) -> Mend:
        """An earlier tensor whose mending makes a layer pair before this one, or this one; or else this one."""
        walk, source = self._walk, self._walk.source.model
        if mend.tensor in walk.pairs:
            return mend
        layers = walk.model.behind([mend.tensor], walk.is_settled)
        root = walk.index.roots.get(mend.match.tensor, mend.match.tensor)
        source_layers = source.behind([mend.match.tensor], lambda each: walk.is_settled(each) and each is not root)
        roots = [each for each in self._roots(_depths(source, source_layers)) if each is not root]
        inner = [tensor for layer in layers[:-1] for tensor in layer.outputs if tensor in walk.model.data]
        for earlier in self._mends([*inner, *walk.model.starts(layers)], roots):
            if self._confirms(earlier, len(layers), (mend, layers)):
                return self.narrowed(earlier) if earlier.tensor in inner else earlier
        return mend

    def _cost(self, layer: Layer) -> int:
        values = self._walk.side.values
        return _LEAST_ELEMENTS + sum(values[tensor].size for tensor in layer.outputs if tensor in values)

    def _is_lost(self, tensor: Tensor) -> bool:
        walk = self._walk
        has_run = walk.model.producers.get(tensor) in walk.done
        return has_run and tensor in walk.model.data and not walk.is_settled(tensor)

    def _roots(self, depths: dict[Tensor, int]) -> dict[Tensor, int]:
        """Those of the source's tensors, nearest first. The last pairs come after the layers just behind them."""
        roots, found = self._walk.index.roots, dict[Tensor, int]()
        for tensor in sorted(depths, key=lambda each: depths[each] or 2.5):
            if tensor in roots:
                found.setdefault(roots[tensor], depths[tensor])
        return found

    def _mends(self, tensors: Sequence[Tensor], roots: Sequence[Tensor]) -> Iterator[Mend]:
        """The guesses that look like what they replace, then the others, then those of another size."""
        walk, unlike, other_sizes = self._walk, list[tuple[int, Mend]](), list[Mend]()
        for tensor in (each for each in tensors if each not in walk.mended):
            if self._effort <= 0:
                return
            values = walk.real(tensor)
            shape = tensor.shape if values is None else values.shape
            guesses = [found for root in roots if (found := walk.index.guesses(root, shape, values))]
            best = sorted((found[0][0] for found in guesses), reverse=True)[:_CANDIDATES]
            # Nearest first: a later call of the same module would be confirmed too.
            tried = [found[0][1] for found in guesses if found[0][0] and found[0][0] in best][:_CANDIDATES]
            yield from (Mend(tensor, match) for match in tried)
            for found in guesses[:_CANDIDATES]:
                unlike += ((rank, Mend(tensor, match)) for rank, (_, match) in enumerate(found) if match not in tried)
            for root in roots[:_CANDIDATES]:
                theirs = walk.source.values[root]
                if theirs.size != math.prod(shape) and (layout := resized(theirs.shape, shape)):
                    other_sizes.append(Mend(tensor, Match(root, layout)))
        yield from (mend for _, mend in sorted(unlike, key=lambda each: each[0]))
        yield from other_sizes

    def _confirms(self, mend: Mend, patience: int, within: tuple[Mend, list[Layer]] | None) -> bool:
        """Whether a new pair follows from it. `within` is a mend that is confirmed already, with its region.

        Outside one, any activation would pair on any tensor that the source puts through the same, in any layout. So
        there the pair must come after a layer that reads something else too.
        """
        walk = self._walk.fork()
        layers = [each for each in walk.following(mend.tensor) if within is None or each in within[1]]
        walk.undo(layers)
        walk.anchor(mend.tensor, mend.match, _ASSUMED)
        # For each tensor that follows: whether such a layer lies before it.
        is_tested, since = {mend.tensor: within is not None}, 0
        for layer in layers:
            if since >= patience or self._effort <= 0:
                return False
            is_last = within is not None and within[0].tensor in layer.outputs
            pairs = walk.step(layer)
            if within and is_last:
                return walk.compare(within[0].tensor, within[0].match).agrees
            tested = any(is_tested.get(each) or self._is_other(each, is_tested, layer) for each in layer.operands)
            is_tested |= dict.fromkeys(layer.outputs, tested)
            is_new = any(pair.is_telling for pair in pairs)
            if is_new and tested and self._walk.vouched.isdisjoint(layer.outputs):
                return True
            since = 0 if is_new else since + walk.computes(layer)
            self._effort -= self._cost(layer)
        return False

    def _is_other(self, operand: Tensor, followers: dict[Tensor, bool], layer: Layer) -> bool:
        values = self._walk.values.get(operand, operand.data)
        if operand in followers or values is None or rearranges(layer):
            return False
        is_real = operand.is_float or operand.quantization is not None
        return operand in self._walk.model.data or (is_real and values.size > 1 and layer.operator != "Resize")


def _usual_layouts_first(mends: Iterable[Mend]) -> Iterator[Mend]:
    """Many layers do the same to a picture that is turned, and so confirm a guess that is turned too."""
    unusual = []
    for mend in mends:
        if mend.match.layout.swaps_equal_axes:
            unusual.append(mend)
        else:
            yield mend
    yield from unusual


def _depths(model: Model, layers: Sequence[Layer]) -> dict[Tensor, int]:
    """For the data in and around the layers: how many of them, one after another, compute it."""
    depths = dict.fromkeys(model.starts(layers), 0)
    for layer in layers:
        before = max((depths.get(tensor, 0) for tensor in layer.operands), default=0)
        own = max(1, before + (not rearranges(layer)))
        depths |= {tensor: own for tensor in layer.outputs if tensor in model.data}
    return depths
