"""Whether both sides' rounding explains a difference. Noisy runs of the layers since the last pair show its size."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.conversion.likeness import LEAST_MASK
from layertap.conversion.side import LEAST_WEIGHTS, Model, Side, Values, real
from layertap.graph import Array, Tensor, ancestors, limits
from layertap.judging.regions import MARGIN
from layertap.reference import FLOAT32, PRECISIONS, Evaluator
from layertap.reference.allowance import MASK, STEPS, for_product

_DRAWS = 3
#: With so many elements, one noisy run is much like the next, and none is this many times as large.
_MANY, _HOPELESS = 64, 8
_HALF = PRECISIONS["float16"]


@dataclass(frozen=True)
class Agreement:
    agrees: bool
    #: The largest real difference, and what rounding explains at that element.
    error: float
    allowance: float
    #: The largest difference that would have passed at any element.
    could_hide: float


class Noise:
    """One side's values as healthy kernels might give them, since the tensors at which to `stop`."""

    def __init__(self, side: Side, values: Values, stop: Callable[[Tensor], bool], other: Model) -> None:
        self._side, self._values, self._stop, self._other = side, values, stop, other
        self._runs: list[dict[Tensor, Array]] = [{} for _ in range(_DRAWS)]

    def forget(self) -> None:
        for run in self._runs:
            run.clear()

    def shift(self, tensor: Tensor, draw: int) -> Array | None:
        """How far one noisy run moves the tensor's real values."""
        model, run = self._side.model, self._runs[draw]
        if model.is_recorded:
            return None
        layers = ancestors([tensor], model.producers, lambda each: each in run or self._stop(each))
        for layer in sorted(layers, key=model.order.__getitem__):
            noise = np.random.default_rng([draw, model.order[layer]])
            blurred = {each: self._blurred(each, noise) for each in layer.operands if each.constant}
            # A recorded run has no layers to shake, but rounded in its own type wherever these do.
            evaluator = Evaluator(precision=self._other.recorded_in, noise=noise)
            given: Any = ChainMap(blurred, run, self._values)  # type: ignore[arg-type]
            run |= self._side.compute(layer, given, evaluator)
        if tensor not in run or run[tensor].shape != self._values[tensor].shape:
            return None
        shift = differences(real(tensor, run[tensor]), real(tensor, self._values[tensor]))
        return np.where(np.isfinite(shift), shift, 0)

    def _blurred(self, constant: Tensor, noise: "np.random.Generator") -> Array:
        """What a constant may have been, before it was rounded to fewer bits."""
        data = np.asarray(constant.data)
        is_narrow = constant.quantization or (data.itemsize == 1 and data.dtype.kind in "iu" and data.ndim in (2, 4))
        if is_narrow and data.size > 1 and not self._other.is_quantized:
            return np.asarray(data + noise.uniform(-0.5, 0.5, data.shape), np.float32 if data.itemsize < 4 else None)
        short = _HALF if fits_float16(constant) else PRECISIONS.get(constant.dtype, FLOAT32)
        if not short.is_short:
            return data
        wide = data.astype(np.float32)
        # A whole number may be a size or an exponent.
        is_kept = ~np.isfinite(wide) | ((wide == np.rint(wide)) & (data.size < LEAST_WEIGHTS))
        reach = np.where(is_kept, 0, short.unit * np.maximum(np.abs(wide), short.tiny))
        return np.asarray(wide + reach * noise.uniform(-1, 1, data.shape), np.float32)


def fits_float16(constant: Tensor) -> bool:
    """Whether float32 weights were rounded to float16 at some time: chance would not leave so many so."""
    if constant.dtype != "float32" or (data := constant.data) is None or data.size < LEAST_WEIGHTS:
        return False
    few = data.flat[:: max(1, data.size // 509)]
    is_fine_grained = np.count_nonzero(PRECISIONS["bfloat16"].round(few) != few) >= LEAST_WEIGHTS / 2
    return bool(is_fine_grained and np.array_equal(_HALF.round(few), few))


def differences(a: Array, b: Array) -> Array:
    """Their sizes. NaN on both sides is none, and on one side is infinite."""
    with np.errstate(all="ignore"):
        found = np.abs(a - b if a.dtype.kind == b.dtype.kind == "f" else a * 1.0 - b)
    if np.isfinite(found.max(initial=0)):
        return np.asarray(found)
    return np.where((a == b) | ((a != a) & (b != b)), 0, np.nan_to_num(found, nan=np.inf, posinf=np.inf))


def storable(tensor: Tensor, values: Array) -> Array:
    """Real values, clipped to a quantized tensor's range: that loss is `quant`'s question."""
    if tensor.quantization is None or not tensor.quantization.per_tensor:
        return values
    scale, zero = tensor.quantization.spread(values.shape)
    low, high = limits(tensor.dtype)
    return np.asarray(np.clip(values, (low - zero) * scale, (high - zero) * scale))


def with_own_masks(ours: Array, theirs: Array) -> Array:
    """The source's values, but for masks that only have another size here. Any harm in that shows in later layers."""
    if (
        theirs.dtype.kind != "f"
        or ours.shape != theirs.shape
        or not np.fmin.reduce(theirs, None, initial=0) <= -LEAST_MASK
    ):
        return theirs
    mask = np.float32(-MASK)
    is_mask = (np.maximum(ours, theirs) <= -LEAST_MASK) & (np.minimum(ours, theirs) <= mask)
    # One that overflowed from a smaller number is no mask.
    return np.where(is_mask & (np.isfinite(ours) | (theirs <= mask)), ours, theirs)


def last_rounding(tensors: Sequence[Tensor], values: Array, unit: float) -> Any:
    """What the last few operations may do to each element, at no cost. `unit` is the least roundoff to assume."""
    steps = [float(tensor.quantization.scale.max()) for tensor in tensors if tensor.quantization]
    units = [PRECISIONS[tensor.dtype].unit for tensor in tensors if tensor.dtype in PRECISIONS]
    if not units:
        return STEPS * max(steps, default=0.0)
    sizes = np.abs(values) * np.float32(1)
    if not sizes.max(initial=0) < MASK:
        sizes = np.where(np.isfinite(sizes) & (values.real > np.float32(-MASK)), sizes.astype(np.float64), 0)
    few = sizes.flat[:: max(1, sizes.size // 509)]
    # A sum that cancels is as uncertain as its neighbours. The lower quartile is safe from masks.
    typical = np.sort(few[few > 0])[np.count_nonzero(few) // 4] if few.any() else 0.0
    return max(unit, *units) * for_product(sizes + typical) + STEPS * max(steps, default=0.0)


def agreement(
    ours: Array, theirs: Array, least: Any, shifts: Callable[[int], Sequence[Array | None]] | None
) -> Agreement:
    """`least` is `last_rounding`. `shifts` gives each side's for one draw, and is asked only until the two agree."""
    if ours.shape != theirs.shape:
        return Agreement(False, np.inf, 0.0, 0.0)
    if not ours.size:
        return Agreement(True, 0.0, 0.0, 0.0)
    errors = differences(ours, theirs)
    excess = np.maximum(errors - least, 0, dtype=np.float64)
    largest, total = float(excess.max()), float(np.linalg.norm(excess.ravel()))
    reach = scatter = 0.0
    for draw in range(_DRAWS):
        is_hopeless = draw > 0 and errors.size >= _MANY and total > _HOPELESS * scatter
        if shifts is None or is_hopeless or (largest <= reach and total <= scatter):
            break
        found = [np.asarray(shift, np.float64).ravel() for shift in shifts(draw) if shift is not None]
        reach = max(reach, MARGIN * sum(float(shift.max(initial=0)) for shift in found))
        scatter = max(scatter, MARGIN * sum(float(np.linalg.norm(shift)) for shift in found))
    worst = errors.argmax()
    own = float(np.broadcast_to(least, errors.shape).flat[worst])
    agrees = largest <= reach and total <= scatter
    return Agreement(agrees, float(errors.flat[worst]), own + reach, float(np.max(least)) + reach)
