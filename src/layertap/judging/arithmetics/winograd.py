"""Winograd's convolution, which works on tiles, and errs more at some places of a tile than at others."""

from collections.abc import Iterator

import numpy as np

from layertap.dialects.window import small_unstrided_window
from layertap.graph import Array
from layertap.judging.arithmetics.attempt import Attempt, Candidate, arithmetic
from layertap.judging.arithmetics.noise import LOUDEST_FLOAT32, Errors, live_elements, too_noisy
from layertap.judging.distance import peak
from layertap.judging.short_types import holds_values_of
from layertap.reference import PRECISIONS

_NAME = "Winograd"
_TILES = range(2, 9)
#: Of the peak. Small tiles err by a few times a plain sum's rounding, which is too little to show a period.
_MILD = 2.0**-17
#: Of the peak: up to here it is still recognised in float32, as a finding; and how far it goes in float16.
_LARGEST, _LARGEST_IN_FLOAT16 = 8 * LOUDEST_FLOAT32, 2.0**-5
#: The worst place of a tile errs at least this many times as much as the best.
_UNEVEN = 1.5


@arithmetic(rank=60)
def winograd(attempt: Attempt) -> Iterator[Candidate]:
    space = small_unstrided_window(attempt.layer)
    if space is None or attempt.tensor.dtype not in ("float32", "float16") or attempt.is_dead:
        return
    expected, error, top = attempt.expected, attempt.error, peak(attempt.expected.value)
    in_float16 = holds_values_of(PRECISIONS["float16"], attempt.seen, attempt.blur)
    if not attempt.fits(expected, expected.allowance + (_LARGEST_IN_FLOAT16 if in_float16 else _LARGEST) * top):
        return
    name, live = f"float16 {_NAME}" if in_float16 else _NAME, live_elements(expected.value, error)
    periodic = _is_periodic(error, live, space)
    if periodic is None:
        # It is too small to hold two tiles.
        periodic = name in attempt.shown
    mild = np.abs(error).max() <= _MILD * top
    channels = 1 if space[0] == 2 else error.ndim - 1
    explains = (mild or periodic) and _in_all_channels(error, live, channels)
    explains = explains and Errors.of(expected, error, 1.0).is_unbiased(0.0)
    allowance = expected.allowance + max(np.abs(error).max(), LOUDEST_FLOAT32 * top)
    yield Candidate(
        name, expected, allowance, explains, too_noisy=None if in_float16 else too_noisy(expected, error, name)
    )


def _levels(error: Array, live: Array, axis: int) -> Array:
    """The noise's root mean square at each index of the axis; NaN where nothing shows it."""
    others = tuple(other for other in range(error.ndim) if other != axis)
    return np.sqrt(np.sum(error**2, others) / np.sum(live, others))


def _is_periodic(error: Array, live: Array, space: tuple[int, ...]) -> bool | None:
    """Whether one size of tile accounts for how the noise varies along every axis. None if no axis can tell."""
    profiles = [np.log(_levels(error, live, axis)) for axis in space if error.shape[axis] > 1]
    if any(all(_repeats(profile, tile) for profile in profiles) for tile in _TILES):
        return True
    return None if min(map(len, profiles), default=0) < 2 * max(_TILES) else False


def _repeats(profile: Array, tile: int) -> bool:
    places, known = np.arange(profile.size) % tile, np.isfinite(profile)
    counts = np.bincount(places[known], minlength=tile)
    if counts.min() < 2:
        return False
    means = np.bincount(places[known], profile[known], tile) / counts
    unexplained = np.var(profile[known] - means[places[known]])
    return bool(np.ptp(means) >= np.log(_UNEVEN) and unexplained <= np.var(profile[known]) / 3)


def _in_all_channels(error: Array, live: Array, axis: int) -> bool:
    """Each channel's noise follows its own weights, but none is free of it."""
    levels = _levels(error, live, axis)
    levels = levels[np.isfinite(levels)]
    return bool(levels.size and np.median(levels) >= levels.max() / 32)
