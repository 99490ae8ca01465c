"""Why a site harms the outputs, in words."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layertap.graph import Array, Tensor, limits
from layertap.quantization.anatomy import Anatomy, Group
from layertap.quantization.constants import true_values
from layertap.quantization.decibels import decibels
from layertap.quantization.harm import Source
from layertap.quantization.injection import Errors
from layertap.quantization.means.masks import Mask
from layertap.quantization.means.smoothing import channel_peaks, excess_of
from layertap.quantization.pairing.pair import Values
from layertap.quantization.pairing.units import Unit, real_values
from layertap.quantization.scheme import Scheme
from layertap.quantization.sites import ConstantSite, DynamicSite, Float16Site, RangeSite, Site, rounding_error
from layertap.quantization.storage import Storage, covering
from layertap.quantization.study import Study
from layertap.results.quant import Kind

SEPARATE = "In the source model, make them separate outputs, or scale them to one range before they are joined."
_CONCATENATIONS = {"CONCATENATION", "PACK", "Concat"}
#: They turn a value near 0 into a large one, or a small error in it into a large share. By the slot that does so.
_STEEP = {
    **dict.fromkeys(("RSQRT", "SQRT", "LOG", "POW", "Sqrt", "Reciprocal", "Log", "Pow"), 0),
    **dict.fromkeys(("DIV", "Div"), -1),
}
_SUMS = {"ADD", "MEAN", "SUM", "Add", "ReduceMean", "ReduceSum"}
#: Parts of a concatenation, or channels, whose peaks are this many times apart leave the small ones 4 bits or 5.
_UNLIKE, _OUTLIER = 16.0, 8.0
#: A range that is this many times the data's is too wide.
_WIDE = 3.0
_LARGEST_FLOAT16, _SMALLEST_FLOAT16 = 65504.0, 2.0**-14


@dataclass(frozen=True)
class Diagnosis:
    kind: Kind
    cause: str
    #: A change to the source model that layertap can't make, and the errors that it would leave.
    advice: tuple[str, Source] | None = None


def diagnose(study: Study, site: Site) -> Diagnosis:
    if isinstance(site, ConstantSite):
        return _bias(study.anatomy, site.unit) if site.kind == "bias" else _weights(study.anatomy, site.unit)
    if isinstance(site, DynamicSite):
        return _dynamic(study, site.unit)
    if isinstance(site, Float16Site):
        return _float16(study, site.tensor)
    tests = (_clipping, _zeros_before_steep_layer, unlike_parts, _too_wide, _outliers)
    found = next(filter(None, (test(study, site.group) for test in tests)), None)
    return found or Diagnosis(
        "coarse", f"Its steps of {site.group.storage.step:.3g} are too coarse for the layers after it."
    )


def diagnose_mask(mask: Mask, group: Group) -> Diagnosis:
    """`group` is one that the mask's readers read."""
    reader, (low, high) = mask.readers[0].operator, mask.carriers[next(t for t in group.tensors if t in mask.carriers)]
    what = "A pad value" if mask.is_padding else "A mask"
    return Diagnosis(
        "coarse",
        f"{what} of {mask.depth:.3g} sets the range before {reader}, so a step is {group.storage.step:.3g}, "
        f"while the values that matter run from {low:.3g} to {high:.3g}.",
    )


def _values(study: Study, tensors: Sequence[Tensor]) -> Array:
    """The twin's finite values of these tensors, on the held samples."""
    twins = [study.anatomy.twin_of(tensor) for tensor in tensors]
    found = [
        values[theirs].ravel() for values in study.held.values() for theirs in twins if theirs and theirs in values
    ]
    joined = np.concatenate(found, dtype=np.float64) if found else np.zeros(1)
    return joined[np.isfinite(joined)]


def _span(ends: tuple[float, float]) -> str:
    return "{:.4g} to {:.4g}".format(*ends)


def _clipping(study: Study, group: Group) -> Diagnosis | None:
    values, storage = _values(study, group.entries), group.storage
    inside = np.clip(values, *storage.ends)
    if np.sum((values - inside) ** 2) <= np.sum((inside - storage.rounded(inside)) ** 2):
        return None
    share = np.mean(np.abs(values - inside) > storage.step / 2)
    return Diagnosis(
        "clipping", f"Its range, {_span(storage.ends)}, is too narrow: {share:.1%} of the values are clipped."
    )


def _too_wide(study: Study, group: Group) -> Diagnosis | None:
    (low, high), (bottom, top) = study.ends(group, Scheme()), group.storage.ends
    share = (max(high, 0) - min(low, 0)) / (top - bottom)
    if share * _WIDE > 1:
        return None
    return Diagnosis(
        "coarse", f"Its range, {_span((bottom, top))}, is too wide: the values span {share:.1%} of its levels."
    )


def _steep_readers(anatomy: Anatomy, tensor: Tensor) -> Iterator[Unit]:
    """Also behind conversions, means and the addition of an epsilon."""
    for unit in anatomy.readers[tensor]:
        is_power = unit.operator in ("POW", "Pow")
        if unit.operator in _STEEP and unit.data[_STEEP[unit.operator]] is tensor:
            is_divisor = _STEEP[unit.operator] == 0 or 1 not in unit.learned
            if is_divisor and not (is_power and all((real_values(each) >= 1).all() for each in unit.learned.values())):
                yield unit
        elif unit.converts or (unit.operator in _SUMS and len(unit.data) == 1):
            yield from _steep_readers(anatomy, unit.layer.outputs[0])


def _lost_to_zero(study: Study, tensors: Sequence[Tensor], storage: Storage) -> tuple[Unit, float] | None:
    reader = next((unit for tensor in tensors for unit in _steep_readers(study.anatomy, tensor)), None)
    values = _values(study, tensors)
    share = float(np.mean((values != 0) & (storage.rounded(values) == 0))) if values.size else 0
    return (reader, share) if reader and share else None


def _zeros_before_steep_layer(study: Study, group: Group) -> Diagnosis | None:
    if not (found := _lost_to_zero(study, group.tensors, group.storage)):
        return None
    reader, share = found
    lost = f"{share:.1%} of its values round to 0 at a step of {group.storage.step:.3g}"
    return Diagnosis("coarse", f"{lost}, and {reader.operator} comes after.")


def unlike_parts(study: Study, group: Group) -> Diagnosis | None:
    anatomy = study.anatomy
    for unit in (each for each in anatomy.neighbours(group) if each.operator in _CONCATENATIONS):
        parts = {theirs: study.recording.ends(theirs) for each in unit.data if (theirs := anatomy.twin_of(each))}
        peaks = sorted(peak for low, high in parts.values() if (peak := max(-low, high)))
        if unit.layer.outputs[0] in group.tensors and peaks and peaks[-1] >= _UNLIKE * peaks[0]:
            cause = (
                f"Unlike quantities are concatenated under one scale: one part reaches {peaks[-1]:.3g}, "
                f"and another only {peaks[0]:.3g}, while a step is {group.storage.step:.3g}."
            )
            return Diagnosis("coarse", cause, (SEPARATE, _each_with_its_own_scale(parts, group.storage.dtype)))
    return None


def _each_with_its_own_scale(parts: dict[Tensor, tuple[float, float]], dtype: str) -> Source:
    def errors(_: int, values: Values) -> Errors:
        storages = {tensor: covering(*ends, dtype, symmetric=False) for tensor, ends in parts.items()}
        return {(tensor, None): rounding_error(values[tensor], storage) for tensor, storage in storages.items()}

    return errors


def _outlier_channels(study: Study, tensor: Tensor) -> str | None:
    peaks = channel_peaks(study, tensor)
    if peaks is None or (excess := excess_of(peaks).ravel()).max() < _OUTLIER:
        return None
    top = float(peaks.max())
    return f"channel {excess.argmax()} reaches {top:.3g}, and the typical one only {top / excess.max():.3g}"


def _outliers(study: Study, group: Group) -> Diagnosis | None:
    found = _outlier_channels(study, group.entries[0])
    return Diagnosis("coarse", f"Outlier channels set its range: {found}.") if found else None


def _dynamic(study: Study, unit: Unit) -> Diagnosis:
    found = _outlier_channels(study, unit.data[0])
    start = "It rounds its data to 8 bits as it runs"
    return Diagnosis(
        "coarse", f"{start}, and outliers set that range: {found}." if found else f"{start}, which is too coarse."
    )


def inherits_overflow(study: Study, site: Site) -> bool:
    """Whether float16 has overflowed already in what the site's layer reads."""
    if isinstance(site, RangeSite):
        return False
    twins = [study.anatomy.twin_of(tensor) for tensor in site.unit.data if tensor.dtype == "float16"]
    return any(theirs and study.recording.ends(theirs)[1] > _LARGEST_FLOAT16 for theirs in twins)


def _float16(study: Study, tensor: Tensor) -> Diagnosis:
    values = np.abs(_values(study, [tensor]))
    peak = float(values.max(initial=0))
    if peak > _LARGEST_FLOAT16:
        return Diagnosis("clipping", f"Its values reach {peak:.3g}, and overflow float16, which ends at 65504.")
    if (share := np.mean((values > 0) & (values < _SMALLEST_FLOAT16))) > 0.5 or _lost_to_zero(
        study, [tensor], Storage("float16")
    ):
        return Diagnosis(
            "coarse", f"{share:.1%} of its values underflow float16, whose normal numbers start at 6.1e-05."
        )
    return Diagnosis("coarse", "The 11 bits of float16 are too coarse for the layers after it.")


def _sqnr(anatomy: Anatomy, unit: Unit, slots: Sequence[int]) -> float:
    pairs = [(true_values(anatomy, unit, slot), real_values(unit.learned[slot])) for slot in slots]
    with np.errstate(all="ignore"):
        return decibels(sum(float(np.sum(a**2)) for a, _ in pairs), sum(float(np.sum((a - b) ** 2)) for a, b in pairs))


def _weights(anatomy: Anatomy, unit: Unit) -> Diagnosis:
    slots = [slot for slot in unit.learned if slot != unit.bias_slot]
    for slot in (each for each in slots if unit.learned[each].dtype == "float16"):
        exact, half = true_values(anatomy, unit, slot), real_values(unit.learned[slot])
        if (np.abs(exact) > _LARGEST_FLOAT16).any():
            return Diagnosis("weights", f"Its constants reach {np.abs(exact).max():.3g}, and overflow float16.")
        if exact.any() and not half.any():
            return Diagnosis("weights", f"Its constant {np.abs(exact).max():.3g} underflows float16, and becomes 0.")
    weights = [unit.learned[slot] for slot in slots]
    is_shared = any(each.quantization and each.quantization.per_tensor and len(each.shape) > 1 for each in weights)
    how = ", with one scale for all channels" if is_shared else ""
    return Diagnosis("weights", f"Its weights are {_sqnr(anatomy, unit, slots):.1f} dB from the twin's{how}.")


def bias_follows_range(anatomy: Anatomy, site: Site, groups: Collection[Group]) -> bool:
    """Whether the site is a bias that is rounded rightly, but to the steps that one of these groups forces on it."""
    if not (isinstance(site, ConstantSite) and site.kind == "bias" and site.unit.bias_slot and site.unit.data):
        return False
    own, exact = site.unit.learned[site.unit.bias_slot], true_values(anatomy, site.unit, site.unit.bias_slot)
    if own.quantization is None or anatomy.group_of.get(anatomy.before_conversions(site.unit.data[-1])) not in groups:
        return False
    return bool((np.abs(real_values(own) - exact).ravel() <= own.quantization.scale).all())


def _bias(anatomy: Anatomy, unit: Unit) -> Diagnosis:
    assert unit.bias_slot
    own = unit.learned[unit.bias_slot]
    if own.quantization:
        with np.errstate(all="ignore"):
            steps = np.abs(true_values(anatomy, unit, unit.bias_slot)).ravel() / own.quantization.scale
        if channels := int(np.sum(steps > limits(own.dtype)[1])):
            return Diagnosis(
                "bias",
                f"Its bias overflows {own.dtype} in {channels} of {steps.size} channels, "
                "where the weights are so small that their scale can't reach it.",
            )
    return Diagnosis(
        "bias", f"Its bias is not the twin's: its SQNR is {_sqnr(anatomy, unit, [unit.bias_slot]):.1f} dB."
    )
