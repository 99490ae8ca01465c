"""The loss at a model's outputs: in each as a whole, and in its worst channel or slice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from layertap.graph import Array, Tensor
from layertap.results.quant import RUINED_CHANNEL_DB, RUINED_DB, OutputLoss

#: The rows of a table of channels. The lowest value is negated, so that both ends merge by their maximum.
_SIGNAL, _NOISE, _COUNT, _NONZERO, _LOWEST, _HIGHEST = range(6)
#: Fewer values than this say nothing about a channel.
_ENOUGH_VALUES = 8
#: Up to this many channels are each a quantity of its own. More are the components of one vector.
_FEW_CHANNELS = 32
#: A longer axis holds positions, such as anchors or a sound's samples.
_MOST_CHANNELS = 4096
#: A channel with less than this share of the typical energy is the float model's own rounding noise.
_NEGLIGIBLE = 1e-10
#: A class whose squared scores sum to this was present a few times. A rarer one is near 0, and rounds to 0.
_PRESENT = 4.0
#: Scores up to 1 are a slice of their own where other channels exceed this.
_NO_SCORE = 8.0
#: The excess of an output that holds NaN or infinity. It is finite, so that harms can be added and subtracted.
_WORST = 1e12


@dataclass
class OutputSums:
    """One output's sums over some samples."""

    signal: float = 0.0
    noise: float = 0.0
    count: int = 0
    #: By axis: a table with a column for each channel.
    channels: dict[int, Array] = field(default_factory=dict)

    def merge(self, other: "OutputSums") -> None:
        if not self.count:
            self.channels = other.channels
        elif other.count:
            self.channels = {
                axis: _merged(table, other.channels[axis])
                for axis, table in self.channels.items()
                if axis in other.channels and other.channels[axis].shape == table.shape
            }
        self.signal += other.signal
        self.noise += other.noise
        self.count += other.count


#: By the output's position.
Sums = dict[int, OutputSums]


def merge(total: Sums, part: Sums) -> None:
    for position, sums in part.items():
        total.setdefault(position, OutputSums()).merge(sums)


def _merged(a: Array, b: Array) -> Array:
    return np.concatenate([a[:_LOWEST] + b[:_LOWEST], np.maximum(a[_LOWEST:], b[_LOWEST:])])


def output_sums(twin: Tensor, exact: Array, found: Array, format: str) -> OutputSums:
    """Of one sample. `exact` is what the twin's tensor holds, and `found` the model's real values."""
    if exact.dtype.kind != "f":
        # Labels and indices are right or wrong, never near.
        wrong = np.count_nonzero(exact.ravel() != found.ravel()) if exact.size == found.size else exact.size
        return OutputSums(float(exact.size), float(wrong), exact.size)
    if exact.size != found.size:
        found = np.zeros_like(exact)
    with np.errstate(all="ignore"):
        known = np.isfinite(exact)
        noise = np.where(known, np.square(exact - found.reshape(exact.shape), dtype=np.float64), 0)
        noise[np.isnan(noise)] = np.inf
        exact = np.where(known, exact, 0)
        signal = np.square(exact, dtype=np.float64)
    sums = OutputSums(float(signal.sum()), float(noise.sum()), exact.size)
    for axis in _channel_axes(twin, exact.shape, format):
        others = tuple(each for each in range(exact.ndim) if each != axis)
        counts = np.full(exact.shape[axis], exact.size / exact.shape[axis])
        totals = [signal.sum(others), noise.sum(others), counts, (exact != 0).sum(others)]
        sums.channels[axis] = np.array([*totals, -exact.min(others), exact.max(others)])
    return sums


def _channel_axes(twin: Tensor, shape: tuple[int, ...], format: str) -> list[int]:
    """A detector's rows of boxes and scores lie along either inner axis of three."""
    rank = len(shape)
    axes = [1, 2] if rank == 3 else [1] if rank > 3 and format == "onnx" else [rank - 1]
    fixed = [axis for axis in axes if axis >= 0 and axis not in twin.dynamic_axes]
    return [axis for axis in fixed if math.prod(shape) and 1 < shape[axis] <= _MOST_CHANNELS]


class _Axis:
    """Which channels of an axis are judged, and against what signal."""

    def __init__(self, table: Array) -> None:
        energy = table[_SIGNAL] / table[_COUNT]
        is_score = (table[_LOWEST] <= 0) & (table[_HIGHEST] <= 1)
        in_use = np.where(is_score, table[_SIGNAL] >= _PRESENT, 2 * table[_NONZERO] > table[_COUNT])
        is_real = energy > _NEGLIGIBLE * np.median(energy)
        self.channels = np.flatnonzero(in_use & is_real & (table[_COUNT] >= _ENOUGH_VALUES))
        self.energy = energy if len(energy) <= _FEW_CHANNELS else np.maximum(energy, np.median(energy))
        #: Runs of scores beside larger quantities, each with its mean energy.
        self.slices: list[tuple[slice, float]] = []
        if table[_LOWEST:].max() > _NO_SCORE:
            edges = np.flatnonzero(np.diff(is_score, prepend=False, append=False)).tolist()
            for run in map(slice, edges[::2], edges[1::2]):
                if 2 * table[_NONZERO, run].sum() > table[_COUNT, run].sum() >= _ENOUGH_VALUES:
                    self.slices.append((run, float(energy[run].mean())))


@dataclass(frozen=True)
class _Part:
    name: str | None
    #: Noise over signal.
    ratio: float
    is_channel: bool = False


class Yardstick:
    """The parts of each output that are judged, and their signal, as a whole data set shows them."""

    def __init__(self, sums: Sums) -> None:
        self._energy = {position: each.signal / max(1, each.count) for position, each in sums.items()}
        self._axes = {
            position: {axis: _Axis(table) for axis, table in each.channels.items()} for position, each in sums.items()
        }

    def _parts(self, position: int, sums: OutputSums) -> list[_Part]:
        """The whole output comes first."""
        parts = [_Part(None, _ratio(sums.noise / max(1, sums.count), self._energy[position]))]
        for axis, judged in self._axes[position].items():
            table = sums.channels.get(axis)
            if table is None or table.shape[1] != len(judged.energy):
                continue
            noise = table[_NOISE] / table[_COUNT]
            for run, energy in judged.slices:
                name = f"channels {run.start} to {run.stop - 1} of axis {axis}"
                parts.append(_Part(name, _ratio(float(noise[run].mean()), energy)))
            if judged.channels.size:
                ratios = noise[judged.channels] / judged.energy[judged.channels]
                name = f"channel {judged.channels[ratios.argmax()]} of axis {axis}"
                parts.append(_Part(name, float(ratios.max()), is_channel=True))
        return parts

    def excess(self, sums: Sums, goal_db: float) -> float:
        """The noise of the worst part, over what it may have. Noise from separate sources adds up, and so does this.

        Outputs and slices must reach `goal_db`. One channel need only not be ruined.
        """
        parts = (part for position, each in sums.items() for part in self._parts(position, each))
        return min(_WORST, max((_excess(part, goal_db) for part in parts), default=0.0))

    def worst_db(self, sums: Sums) -> float:
        """The SQNR of the worst output or slice, or of a channel that is ruined."""
        parts = (part for position, each in sums.items() for part in self._parts(position, each))
        judged = (part.ratio for part in parts if not part.is_channel or _excess(part, RUINED_DB) > 1)
        return as_decibels(max(judged, default=0.0))

    def losses(self, sums: Sums, names: Sequence[str]) -> list[OutputLoss]:
        found = []
        for position, name in enumerate(names):
            loss = OutputLoss(name)
            if position in sums:
                whole, *inner = self._parts(position, sums[position])
                loss.sqnr_db = as_decibels(whole.ratio)
                loss.ruined = any(_excess(part, RUINED_DB) > 1 for part in (whole, *inner))
                if inner:
                    worst = max(inner, key=lambda part: (_excess(part, RUINED_DB) > 1, not part.is_channel, part.ratio))
                    loss.worst_part, loss.worst_part_db = worst.name, as_decibels(worst.ratio)
            found.append(loss)
        return found


def _ratio(noise: float, signal: float) -> float:
    return 0.0 if not noise else noise / signal if signal else math.inf


def _excess(part: _Part, goal_db: float) -> float:
    return part.ratio * 10 ** ((min(goal_db, RUINED_CHANNEL_DB) if part.is_channel else goal_db) / 10)


def as_decibels(ratio: float) -> float:
    """The SQNR, for this ratio of noise to signal."""
    return -10 * math.log10(ratio) + 0.0 if ratio else math.inf
