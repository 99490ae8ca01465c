"""Finding the source's tensor that has given values, in any layout."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from layertap.conversion.layouts import Layout, Shape, layouts, sampled, sampled_in_source
from layertap.conversion.likeness import correlations, fingerprint, gaps, print_distances
from layertap.conversion.rounding import storable
from layertap.conversion.side import Side, real
from layertap.graph import Array, Tensor

#: So many tensors with the nearest fingerprints are compared by a few elements, and so many of those by all.
_COMPARED, _CONFIRMED = 5, 3
#: So many layouts are tried on a guess.
_GUESSED = 4


@dataclass(frozen=True)
class Match:
    """A tensor of the source, laid out for one of the converted model."""

    tensor: Tensor
    layout: Layout


class Index:
    def __init__(self, source: Side) -> None:
        self.source = source
        #: Tensors that hold the same values in other orders are kin. The first of them is their root.
        self.roots: dict[Tensor, Tensor] = {}
        self.kin = defaultdict[Tensor, list[Tensor]](list)
        prints: dict[Tensor, Array] = {}
        for tensor, layer in source.model.producers.items():
            if tensor not in source.model.data or tensor not in source.values or not source.values[tensor].size:
                continue
            own = fingerprint(source.real(tensor))
            earlier = (self.roots[each] for each in layer.operands if each in self.roots)
            same = (root for root in earlier if self._size(root) == self._size(tensor))
            root = next((each for each in same if print_distances(prints[each], own) < 1e-12), tensor)
            prints.setdefault(root, own)
            self.roots[tensor] = root
            self.kin[root].append(tensor)
        self._by_size = defaultdict[int, list[Tensor]](list)
        for root in self.kin:
            self._by_size[self._size(root)].append(root)
        self._prints = {size: np.array([prints[root] for root in roots]) for size, roots in self._by_size.items()}

    def _size(self, tensor: Tensor) -> int:
        return self.source.values[tensor].size

    def values(self, match: Match) -> Array:
        """Real ones, in the converted model's layout."""
        return match.layout.apply(self.source.real(match.tensor))

    def near(self, tensor: Tensor, values: Array, within: float, is_settled: Callable[[Tensor], bool]) -> list[Match]:
        """The likeliest twins of a converted tensor, whose distance from its real values is `within` that share."""
        if values.size not in self._prints:
            return []
        same_size = self._by_size[values.size]
        distances = print_distances(self._prints[values.size], fingerprint(values))
        roots = [same_size[at] for at in np.argsort(distances, kind="stable")[:_COMPARED]]
        may_clip = tensor.quantization is not None
        if may_clip:
            # Clipping changes a fingerprint, so those that are next in line are compared too.
            first = next((at for at, root in enumerate(same_size) if not is_settled(root)), len(same_size))
            roots += [root for root in same_size[max(0, first - 1) : first + _COMPARED] if root not in roots]
        matches, rows = self._samples((each for root in roots for each in self.kin[root]), values.shape)
        own = values.flat[sampled(values.size)]
        found = gaps(storable(tensor, rows), own)
        # A ReLU that is folded into the range leaves two that fit. It stands for the later one.
        ranked = np.lexsort((gaps(rows, own), found)) if may_clip else np.argsort(found, kind="stable")
        return [matches[at] for at in ranked[:_CONFIRMED] if found[at] <= within]

    def guesses(self, root: Tensor, shape: Shape, values: Array | None) -> list[tuple[float, Match]]:
        """The likeliest layouts of a tensor and its kin for values that are wrong, each with its correlation."""
        if self._size(root) != math.prod(shape):
            return []
        kin = sorted(self.kin[root], key=lambda tensor: self.source.values[tensor].shape != shape)
        matches, rows = self._samples(kin, shape)
        own = None if values is None else values.flat[sampled(values.size)]
        scores = np.zeros(len(rows)) if own is None else correlations(rows, own)
        ranked = sorted(
            range(len(rows)), key=lambda at: (-round(float(scores[at]), 2), not matches[at].layout.keeps_axes)
        )
        different: dict[bytes, int] = {}
        for at in ranked:
            if own is None or not np.array_equal(rows[at], own):
                different.setdefault(rows[at].tobytes(), at)
        return [(float(scores[at]), matches[at]) for at in list(different.values())[:_GUESSED]]

    def _samples(self, tensors: Iterable[Tensor], shape: Shape) -> tuple[list[Match], Array]:
        matches, rows = list[Match](), []
        for tensor in tensors:
            stored = self.source.values[tensor]
            matches += (Match(tensor, layout) for layout in layouts(stored.shape, shape))
            at = sampled_in_source(stored.shape, shape)
            has_one_scale = tensor.quantization is None or tensor.quantization.per_tensor
            picked = real(tensor, stored.flat[at]) if has_one_scale else real(tensor, stored).flat[at]
            rows.append(picked if picked.dtype.kind == "c" else picked.astype(np.float64))
        return matches, np.concatenate(rows)
