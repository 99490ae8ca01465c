"""What the makers of both formats draw alike: options, shapes and values."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from layertap.generators.choices import Whole
from layertap.graph import Array, limits

Option = TypeVar("Option")
Shape = tuple[int, ...]
#: Sizes at and beside the widths of vectors and tiles, where kernels change their path or leave a tail.
_TAILS = (7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 47, 63, 64, 65, 127, 128, 129, 255, 256, 257, 513, 1000, 1025, 2049)


class Drawing:
    """`whole` makes every structural choice, and the first of several options is the simplest.

    Unless it is `hard`, sizes are small and values are those of everyday models.
    """

    def __init__(self, whole: Whole, hard: bool) -> None:
        self.whole, self.hard = whole, hard
        self.random = np.random.default_rng(whole(0, 2**16))
        #: Plain integers stay this many times under their type's limit: no format defines an overflow.
        self.headroom = 1
        self._has_tail = False

    def pick(self, *options: Option) -> Option:
        return options[self.whole(0, len(options) - 1)]

    def flag(self) -> bool:
        return self.pick(False, True)

    def rarely(self, once_in: int) -> bool:
        """Never, unless it is hard."""
        return self.hard and self.whole(1, once_in) == once_in

    def harder(self, usual: Any, *others: Any) -> Any:
        """`usual`, but for one time in three when it is hard."""
        return self.pick(*others) if self.rarely(3) else usual

    def size(self, low: int, high: int, longest: int = 257, once_in: int = 4) -> int:
        """From `low` to `high`, or now and then a size with a tail. A model has one long one at most."""
        usual = self.whole(low, high)
        if longest < _TAILS[0] or not self.rarely(once_in):
            return usual
        tails = [size for size in _TAILS if size <= (min(longest, 33) if self._has_tail else longest)]
        self._has_tail = True
        return max(usual, self.pick(*tails))

    def shape(self, low: int = 1, high: int = 4, most: int = 5, longest: int = 257) -> Shape:
        """`low` to `high` axes. One of them may be long, and the last one most often."""
        sizes = [self.whole(1, most) for _ in range(self.whole(low, high))]
        if self.hard and sizes:
            axis = self.whole(0, len(sizes)) - 1
            sizes[axis] = self.size(sizes[axis], sizes[axis], longest)
        return tuple(sizes)

    def axis(self, rank: int) -> int:
        return self.whole(-rank, rank - 1)

    def axes(self, rank: int) -> list[int]:
        """Different axes, in any order and counted from either end."""
        chosen = self.order(rank)[: self.whole(1, rank)]
        return [axis - rank * self.flag() for axis in chosen]

    def order(self, rank: int) -> list[int]:
        left = list(range(rank))
        return [left.pop(self.whole(0, len(left) - 1)) for _ in range(rank)]

    def broadcastable(self, shape: Sequence[int]) -> Shape:
        return tuple(self.pick(size, 1) for size in shape[self.whole(0, len(shape)) :])

    def reals(self, shape: Sequence[int], reach: float = 4.0, largest: float = 1e4) -> Array:
        """Values within `reach`, or those that kernels find hard, up to `largest`."""
        values = self.random.uniform(-1, 1, shape)
        match self.harder("usual", "halves", "positive", "negative", "wide", "tiny", "offset", "huge"):
            case "halves":
                # They tie with each other, and when they are rounded.
                return np.asarray(np.rint(values * 2 * reach) / 2)
            case "positive":
                return np.asarray(np.abs(values) * reach)
            case "negative":
                return np.asarray(-np.abs(values) * reach)
            case "wide":
                # Beyond 88, an exponential overflows float32.
                return np.asarray(values * min(largest, 120))
            case "tiny":
                return np.asarray(values * 1e-3)
            case "offset":
                return np.asarray(values + min(largest, 100))
            case "huge":
                return np.asarray(values * largest)
        return np.asarray(values * reach)

    def plain_integers(self, shape: Sequence[int], dtype: str, reach: int = 20) -> Array:
        """Small ones, or as large as the `headroom` lets them be."""
        lowest, highest = limits(dtype)
        most = max(1, highest // self.headroom)
        most = self.harder(min(reach, most), most, min(2**31, most), min(2, most))
        return np.asarray(self.random.integers(-most if lowest else 0, most, shape, dtype, endpoint=True))

    def room_for_products(self, dtype: str, terms: int = 1, factors: int = 2) -> None:
        """Keep a sum of so many products of plain integers from overflowing."""
        if "int" in dtype:
            highest = limits(dtype)[1]
            self.headroom = math.ceil(highest / max(1, int((highest / terms) ** (1 / factors)) - 1))

    def steps(self, shape: Sequence[int], dtype: str, zero: int = 0) -> Array:
        """The stored values of a quantized tensor."""
        low, high = limits(dtype)
        values = np.asarray(self.random.integers(low, high, shape, endpoint=True))
        match self.harder("all", "ends", "high", "low", "near zero"):
            case "ends":
                values = np.where(values % 2, low, high)
            case "high":
                values = high - (values - low) // 8
            case "low":
                values = low + (values - low) // 8
            case "near zero":
                values = np.clip(zero + values % 7 - 3, low, high)
        return np.asarray(values).astype(dtype)
