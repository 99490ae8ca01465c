"""The ways in which the same values may be laid out in two models."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from layertap.graph import Array, without_ones

Shape = tuple[int, ...]
#: So many elements stand for a tensor, where many layouts are tried.
_SAMPLED = 256
#: With more long axes than this, only the orders that keep their sizes, or move the channels, are tried.
_EVERY_ORDER = 5
_MOST_ORDERS = 720


@dataclass(frozen=True)
class Layout:
    """The source's values with their axes in `order` run like the converted ones with theirs in `back`."""

    source: Shape
    converted: Shape
    order: Shape
    back: Shape

    def apply(self, values: Array) -> Array:
        """The source's values, as the converted model holds them."""
        lined_up = values.transpose(self.order).reshape([self.converted[axis] for axis in self.back])
        return lined_up.transpose(_inverse(self.back))

    def undo(self, values: Array) -> Array:
        """The converted model's values, as the source holds them. Those of another size only have their axes moved."""
        if values.shape == self.converted:
            values = values.transpose(self.back).reshape([self.source[axis] for axis in self.order])
        return values.transpose(_inverse(self.order))

    @property
    def keeps_axes(self) -> bool:
        """Whether each long axis of one is an axis of the other."""
        theirs, ours = [self.source[axis] for axis in self.order], [self.converted[axis] for axis in self.back]
        return without_ones(theirs) == without_ones(ours)

    @property
    def moves_nothing(self) -> bool:
        return _is_in_order(self.source, self.order) and _is_in_order(self.converted, self.back)

    @property
    def swaps_equal_axes(self) -> bool:
        """Whether it does what the shapes don't show and no usual layout does, such as swapping height and width."""
        if not self.keeps_axes or self.order in channel_moves(len(self.order)):
            return False
        return not _keeps_equal_axes(self)

    def describe(self) -> str | None:
        if self.source == self.converted and self.moves_nothing:
            return None
        return f"{list(self.source)} {'reshaped' if self.moves_nothing else 'transposed'} to {list(self.converted)}"


def _inverse(order: Shape) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _is_in_order(shape: Shape, order: Shape) -> bool:
    long = [axis for axis in order if shape[axis] != 1]
    return long == sorted(long)


def channel_moves(rank: int) -> list[Shape]:
    """No move, then channels-first to channels-last, and the reverse."""
    axes = tuple(range(rank))
    if rank < 3:
        return [axes]
    return list(dict.fromkeys([axes, (0, *axes[2:], 1), (0, rank - 1, *axes[1:-1])]))


def _orders(shape: Shape) -> list[Shape]:
    """One for each order of the long axes, the usual ones first."""
    short = [axis for axis, size in enumerate(shape) if size == 1]
    long = [axis for axis, size in enumerate(shape) if size != 1]
    others = ((*short, *order) for order in itertools.islice(itertools.permutations(long), _MOST_ORDERS))
    found: dict[Shape, Shape] = {}
    for order in (*channel_moves(len(shape)), *others):
        found.setdefault(tuple(axis for axis in order if shape[axis] != 1), order)
    return list(found.values())


@functools.lru_cache(1024)
def layouts(source: Shape, converted: Shape) -> list[Layout]:
    """For two shapes of one size: transpositions first, then reshapes, with a transposition on either side."""
    plain_order, plain_back = tuple(range(len(source))), tuple(range(len(converted)))
    moved = [Layout(source, converted, order, plain_back) for order in _orders(source)]
    transposed = [layout for layout in moved if layout.keeps_axes]
    reshaped = [layout for layout in moved if not layout.keeps_axes]
    others = [Layout(source, converted, plain_order, back) for back in _orders(converted)[1:]]
    others = [layout for layout in others if not layout.keeps_axes]
    if max(len(without_ones(source)), len(without_ones(converted))) > _EVERY_ORDER:
        reshaped, others = reshaped[:3], others[:2]
    return [*transposed, *reshaped[:3], *others[:2], *reshaped[3:], *others[2:]]


def interface_layouts(source: Shape, converted: Shape, may_move_channels: bool) -> list[Layout]:
    """Those that a user who sees the two shapes would expect of an input or an output."""
    if math.prod(source) != math.prod(converted):
        return []
    found = layouts(source, converted)
    if not found[0].keeps_axes:
        return found[:1]
    moves = channel_moves(len(source)) if may_move_channels or source != converted else []
    return [layout for layout in found if layout.keeps_axes and (layout.order in moves or _keeps_equal_axes(layout))]


def _keeps_equal_axes(layout: Layout) -> bool:
    pairs = itertools.combinations(layout.order, 2)
    return all(a < b for a, b in pairs if layout.source[a] == layout.source[b] != 1)


def resized(source: Shape, converted: Shape) -> Layout | None:
    """For shapes of different sizes: the move of the channels after which at least half of the axes agree."""
    if len(source) != len(converted) or not source:
        return None

    def agreeing(order: Shape) -> int:
        return sum(source[axis] == size for axis, size in zip(order, converted, strict=True))

    order = max(channel_moves(len(source)), key=agreeing)
    if 2 * agreeing(order) < len(source):
        return None
    return Layout(source, tuple(source[axis] for axis in order), order, tuple(range(len(source))))


@functools.lru_cache(1024)
def sampled(size: int) -> Array:
    """Positions in a flat tensor."""
    return np.arange(size) if size <= _SAMPLED else np.sort(np.random.default_rng(0).integers(0, size, _SAMPLED))


@functools.lru_cache(1024)
def sampled_in_source(source: Shape, converted: Shape) -> Array:
    """For each of `layouts`, where the converted tensor's `sampled` elements are in the flat source."""
    size = math.prod(source)
    if size == 1:
        return np.zeros((len(layouts(source, converted)), 1), int)
    at, rows = np.unravel_index(sampled(size), converted), []
    for layout in layouts(source, converted):
        flat = np.ravel_multi_index([at[axis] for axis in layout.back], [converted[axis] for axis in layout.back])
        moved = np.unravel_index(flat, [source[axis] for axis in layout.order])
        rows.append(np.ravel_multi_index([moved[axis] for axis in _inverse(layout.order)], source))
    return np.array(rows)
