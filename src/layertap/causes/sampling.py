"""Mistakes in which cells a resize, a slice, a window or a mask takes."""

from collections.abc import Callable

import numpy as np

from layertap.causes.catalogue import family, general_family
from layertap.causes.trial import Mistakes, Trial
from layertap.graph import Array
from layertap.reference.maths.resize import interpolate, nearest

_POSITION_BITS, _CLOSE = (8, 10, 11, 12), 1e-5
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "rounds it down": np.floor,
    "rounds it up": np.ceil,
    "rounds its ties up": lambda at: np.floor(at + 0.5),
    "rounds its ties down": lambda at: np.ceil(at - 0.5),
}


def _placings(source: int, target: int) -> dict[str, Array]:
    cells = np.arange(target)
    return {
        "the half-pixel position": (cells + 0.5) * source / target - 0.5,
        "the position that aligns the corners": cells * (source - 1) / max(1, target - 1),
        "the position from the corner, without a half pixel": cells * source / target,
    }


@family(rank=100)
def of_positions(trial: Trial) -> Mistakes:
    """Fixed-point kernels step from one sampling position to the next."""
    options, x = trial.layer.options, trial.real[0] if trial.real else None
    if trial.layer.operator != "RESIZE_BILINEAR" or x is None:
        return
    for bits in _POSITION_BITS:
        y, one = x.astype(np.float64), 2**bits
        for axis in (1, 2):
            target = np.shape(trial.exact.value)[axis]
            ends = bool(options["align_corners"] and target > 1)
            step = (one * (x.shape[axis] - ends) + (target - ends) // 2) // (target - ends)
            start = (step // 2 - one // 2) * options["half_pixel_centers"]
            y = interpolate(y, axis, (np.arange(target) * step + start) / one)
        yield f"keeps its step between samples to {bits} fractional bits, so the position drifts", trial.giving(y)


@general_family(rank=170)
def of_nearest(trial: Trial) -> Mistakes:
    """A position and a way to round it that don't go together."""
    operator, x, shape = trial.layer.operator, trial.real[0] if trial.real else None, np.shape(trial.exact.value)
    is_nearest = operator == "RESIZE_NEAREST_NEIGHBOR" or (
        operator == "Resize" and trial.layer.options.get("mode", "nearest") == "nearest"
    )
    if not is_nearest or x is None or x.ndim != len(shape):
        return

    seen = None if trial.observed is None or trial.observed.shape != shape else trial.output.real(trial.observed)
    sizes = {
        axis: (source, target)
        for axis, (source, target) in enumerate(zip(x.shape, shape, strict=True))
        if source != target
    }
    for placing in _placings(1, 1):
        positions = {axis: _placings(*pair)[placing] for axis, pair in sizes.items()}
        for rounding, rounded in _ROUNDINGS.items():
            # In float32, a whole position may come out just beside itself.
            lean = {"rounds it down": -_CLOSE, "rounds it up": _CLOSE}.get(rounding, 0.0)
            choices = {
                axis: (rounded(at).astype(np.intp), rounded(at + lean).astype(np.intp))
                for axis, at in positions.items()
            }
            yield f"takes {placing} and {rounding}", trial.giving(nearest(x, choices, seen))
    steps = {axis: np.arange(target) * ((source << 16) // target + 1) >> 16 for axis, (source, target) in sizes.items()}
    drifting = nearest(x, {axis: (each, each) for axis, each in steps.items()}, None)
    yield "keeps its step between samples to 16 fractional bits, so the position drifts", trial.giving(drifting)


@family(rank=44)
def of_crops(trial: Trial) -> Mistakes:
    """A kernel may copy an axis whose size stays, without a look at the region of interest."""
    if trial.layer.options.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        return
    x, roi = (np.asarray(each) for each in trial.real[:2])
    stays = np.equal(x.shape, np.shape(trial.exact.value))[list(trial.layer.options.get("axes") or range(x.ndim))]
    whole = np.where(stays, [[0.0], [1.0]], roi.reshape(2, -1)).ravel()
    yield "doesn't crop an axis whose size stays the same", trial.run({1: whole})


@family(rank=43)
def of_scale_factors(trial: Trial) -> Mistakes:
    """They differ where a size times its scale is no whole number."""
    layer, x, shape = trial.layer, trial.real[0] if trial.real else None, np.shape(trial.exact.value)
    if layer.operator != "Resize" or x is None or layer.version < 11:
        return
    sizes = np.take(shape, layer.options.get("axes") or range(x.ndim))
    options = layer.options | {"keep_aspect_ratio_policy": "stretch"}
    yield "samples by the ratio of the sizes instead of the scale", trial.run({2: None, 3: sizes}, options=options)


@family(rank=42)
def of_slices(trial: Trial) -> Mistakes:
    if trial.layer.operator != "STRIDED_SLICE" or trial.layer.options["ellipsis_mask"]:
        return
    x, begin = (np.asarray(each) for each in trial.real[:2])
    if (unlisted := x.ndim - begin.size) > 0:
        first = np.asarray(trial.exact.value)
        for axis in range(-unlisted, 0):
            first = np.take(first, [0], axis)
        yield "takes only the first element along the axes that it isn't given", trial.giving(first)


@family(rank=38)
def of_channel_windows(trial: Trial) -> Mistakes:
    options, x = trial.layer.options, trial.real[0] if trial.real else None
    if x is None or trial.layer.operator not in ("LOCAL_RESPONSE_NORMALIZATION", "LRN"):
        return
    if trial.layer.operator == "LRN":
        size = options["size"]
        axis, before, after = 1, (size - 1) // 2, size // 2
        numbers = options.get("bias", 1.0), options.get("alpha", 1e-4) / size, options.get("beta", 0.75)
    else:
        axis, before, after = -1, options["radius"], options["radius"]
        numbers = options["bias"], options["alpha"], options["beta"]
    others = {
        "leaves the last channel out of its window": (before, after - 1),
        "leaves the first channel out of its window": (before - 1, after),
        "has one more channel at the start of its window": (before + 1, after),
        "has one more channel at the end of its window": (before, after + 1),
        "puts the odd channel of its window on the other side": (after, before),
    }
    count = x.shape[axis]
    for words, (first, last) in others.items():
        offsets = np.arange(count)[None] - np.arange(count)[:, None]
        sums = np.moveaxis(np.moveaxis(x * x, axis, -1) @ ((offsets >= -first) & (offsets <= last)).T, -1, axis)
        yield words, trial.giving(x * (numbers[0] + numbers[1] * sums) ** -numbers[2])


@family(rank=35)
def of_masks(trial: Trial) -> Mistakes:
    """With other numbers of queries and keys, a causal mask can start at the top left or end at the bottom right."""
    if trial.layer.operator != "Attention" or not trial.layer.options.get("is_causal"):
        return
    q, k, _, mask, past = [*trial.real, None, None][:5]
    if q is None or k is None:
        return
    queries, keys = q.shape[-2], k.shape[-2] + (0 if past is None else past.shape[-2])
    for corner, offset in (("bottom right", keys - queries), ("top left", 0)):
        visible = np.arange(keys) <= np.arange(queries)[:, None] + offset
        given = visible if mask is None else mask & visible if mask.dtype == bool else np.where(visible, mask, -np.inf)
        options = trial.layer.options | {"is_causal": 0}
        yield f"aligns its causal mask to the {corner}", trial.run({3: given}, options=options)
