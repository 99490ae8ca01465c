"""Whether a mistake's result reproduces what was observed, and whether that could be chance."""

from typing import Any, TypeGuard

import numpy as np

from layertap.causes.parts import part_of
from layertap.causes.preview import Preview
from layertap.dialects import channel_axis
from layertap.graph import Array, Layer, limits
from layertap.judging.distance import aligned
from layertap.judging.evidence import Evidence
from layertap.judging.measure import wrong_elements
from layertap.reference import Expected

#: A few hundred mistakes are tried, so the wrong values must be far less likely than that to be hit by chance.
_LEAST_BITS = 16
#: That just these elements are wrong is evidence too, but little for each, as errors come in rows and at borders.
_MOST_BITS_FOR_A_PLACE = 3
#: Nearly every mistake is ruled out on so many of the wrong elements, by leaving this share of their squared error.
_FIRST_LOOK, _MOST_LEFT_AT_FIRST = 1021, 0.6
#: Or by missing them by so many allowances. A mistake may have a wider one of its own, so a small share may be left.
_FAR, _NEVER_FAR = 10, 0.02
#: Of a step. Two ways to compute a quantized layer differ by less, and that is no doing of the mistake.
_UNCHANGED = 0.01
#: In steps. An allowance above this leaves room for any small mistake that leans the right way.
_WIDE = 2.5
#: An output of the wrong shape may be vast, and so many of its values have all the bits that are asked for.
_ENOUGH_VALUES = 4096


class Test:
    def __init__(self, evidence: Evidence, expected: Expected) -> None:
        self._seen, self._floor = evidence.observed[evidence.tensor], evidence.allowance
        self._shaped = aligned(self._seen, expected.value.shape)
        self._exact, self._in_steps = expected.value, expected.tensor.quantization is not None
        self.allowance = np.nan_to_num(
            expected.allowance if evidence.allowance is None else evidence.allowance, posinf=np.inf
        )
        self._wrong = None if self._shaped is None else wrong_elements(expected, self._shaped, self.allowance)
        #: The flat positions of the wrong elements.
        self.places = np.flatnonzero([] if self._wrong is None else self._wrong)
        step = len(self.places) // _FIRST_LOOK
        self._some_wrong = np.unravel_index(self.places[::step], self._exact.shape) if step else None
        bits = _bits(expected, self._seen, self._wrong, self.allowance)
        #: Whether the observed values say enough to tell one mistake from another.
        self.telling = bits > 0 and bits + _bits_of_places(self._wrong) >= _LEAST_BITS
        self.is_telling_for_two = bits >= 4 * _LEAST_BITS
        channels = channel_axis(evidence.layer, self._exact.ndim)
        # A part is chosen by where the wrong values are, so only those values speak for it.
        self._part = None if self._wrong is None or bits < _LEAST_BITS else part_of(self._wrong, channels)

    def preview(self, layer: Layer) -> Preview | None:
        if self._shaped is None or self._wrong is None:
            return None
        return Preview.of(layer, self._shaped, self._exact, self._wrong)

    def fits_in_part(self, guess: Expected) -> str | None:
        """Where it fits, if it is made only in the part that holds the wrong values."""
        if self._part is None or guess.value.shape != self._exact.shape:
            return None
        words, cells = self._part
        return words if self.fits(guess.giving(np.where(cells, guess.value, self._exact))) else None

    def fits_at_the_start(self, guess: Expected) -> bool:
        """For a result that is smaller than the tensor, whose rest then holds whatever was there."""
        count = guess.value.size if _storable(guess) else 0
        if self._shaped is None or not 0 < count < self._exact.size:
            return False
        seen, exact = (each.ravel()[:count].reshape(guess.value.shape) for each in (self._shaped, self._exact))
        if not np.sum(np.abs(guess.value * 1.0 - seen) ** 2) < np.sum(np.abs(exact * 1.0 - seen) ** 2) / 2:
            return False
        if (allowance := _allowance(guess)) is None or wrong_elements(guess, seen, allowance).any():
            return False
        return _bits(guess, seen, wrong_elements(guess.giving(exact), seen, allowance), allowance) >= _LEAST_BITS

    def share_left(self, guess: Expected) -> float:
        """Of the squared error, on some of the elements."""
        if self._shaped is None or guess.value.shape != self._exact.shape:
            return np.inf
        seen, exact, value = (
            each.flat[:: 1 + each.size // 4093] * 1.0 for each in (self._shaped, self._exact, guess.value)
        )
        return float(np.sum(np.abs(value - seen) ** 2) / np.sum(np.abs(exact - seen) ** 2))

    def fits(self, guess: Expected | None) -> TypeGuard[Expected]:
        shape = self._seen.shape if self._shaped is None else self._exact.shape
        seen, cells = self._seen.reshape(shape), tuple(map(slice, shape))
        if guess is None or not _storable(guess):
            return False
        # A kernel that gets its geometry wrong still fills the tensor that the file declares, from the start.
        cropped = self._shaped is not None and guess.value.ndim == len(shape) and guess.value.shape != shape
        value = aligned(guess.value[cells] if cropped else guess.value, shape)
        if value is None or (self._wrong is not None and not self._is_closer(value, seen)):
            return False
        if np.any((value != value) & (seen == seen)):
            # Any observed value passes for one that is undefined, but none is reproduced by it.
            return False
        if (allowance := _allowance(guess)) is None:
            return False
        allowance = (allowance[cells] if cropped else allowance).reshape(shape)
        if self._wrong is not None:
            allowance = np.maximum(allowance, self.allowance)
        elif np.ndim(self._floor) == 0:
            allowance = np.maximum(allowance, self._floor or 0)
        return not wrong_elements(guess.giving(value), seen, allowance).any()

    def _is_far(self, value: Array, seen: Array) -> bool:
        """At a first look, which only a tensor with many wrong elements gets."""
        if not (some := self._some_wrong):
            return False
        error, left = (np.sum(np.abs(each[some] * 1.0 - seen[some]) ** 2) for each in (self._exact, value))
        allowed = np.sum((_FAR * np.broadcast_to(self.allowance, seen.shape)[some]) ** 2)
        return bool(left > min(_MOST_LEFT_AT_FIRST * error, _NEVER_FAR * error + allowed))

    def _is_closer(self, value: Array, seen: Array) -> bool:
        """A mistake of about one step fits any nearly right tensor, so it must also do much better than no mistake."""
        wrong = self._wrong
        if self._is_far(value, seen):
            return False
        if not np.isfinite(seen[wrong]).all() or not np.isfinite(value[wrong]).all():
            return True
        changed = np.abs(value - self._exact) > _UNCHANGED if self._in_steps else value != self._exact
        touched = wrong | (changed & np.isfinite(value) & np.isfinite(seen) & np.isfinite(self._exact))
        before, after = (np.abs(each[touched] * 1.0 - seen[touched]) for each in (self._exact, value))
        if self._in_steps and np.broadcast_to(self.allowance, seen.shape)[touched].min(initial=np.inf) > _WIDE:
            halvings = np.log2(np.maximum(before, 0.5) / np.maximum(after, 0.5)).sum()
            if halvings < _LEAST_BITS:
                return False
        return bool(np.sum(after**2) <= np.sum(before**2) / 2)


def _allowance(guess: Expected) -> Array | None:
    """A bound is worked out only now, and a mistake may have given the layer options that allow none."""
    try:
        return np.nan_to_num(np.broadcast_to(guess.allowance, guess.value.shape), posinf=0)
    except (ValueError, IndexError):
        return None


def _storable(guess: Expected) -> bool:
    """Whether the result has a shape that the tensor's scales fit: a mistake may give any."""
    quantization = guess.tensor.quantization
    return quantization is None or quantization.per_tensor or np.shape(guess.exact.value) == guess.tensor.shape


def _bits(expected: Expected, seen: Array, wrong: Array | None, allowance: Any) -> float:
    """Roughly how hard the wrong values are to guess. Saturated ones and zeros are easy; a constant says nothing."""
    if not seen.size or ((seen == seen.flat[0]).all() and seen.size > 1):
        return 0
    tensor = expected.tensor
    values = seen.ravel()[:_ENOUGH_VALUES] if wrong is None else seen.reshape(wrong.shape)[wrong]
    if tensor.quantization:
        easy = np.isin(values, limits(tensor.dtype))
    else:
        easy = ~np.isfinite(values) | (values == 0) | (tensor.dtype == "bool")
    as_counts = 1 + np.log2(1 + np.abs(values * 1.0))
    if tensor.quantization:
        # The wider the allowance, the more guesses fit.
        width = 1 + 2 * (0 if wrong is None else np.broadcast_to(allowance, wrong.shape)[wrong])
        hard = np.clip(np.log2(np.ptp(limits(tensor.dtype)) / width), 0, 6)
    else:
        hard = np.where(values == np.round(values), np.minimum(as_counts, 16), 16) if tensor.is_float else as_counts
    return float(np.where(easy, 1, hard).sum())


def _bits_of_places(wrong: Array | None) -> float:
    if wrong is None or not wrong.any():
        return 0
    return float(wrong.sum() * min(_MOST_BITS_FOR_A_PLACE, -np.log2(wrong.mean())))
