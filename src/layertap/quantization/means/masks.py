"""Masks and pad values: numbers that only have to be very low, and so take all of a range."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from layertap.dialects.quantized import MOVING
from layertap.graph import Array, Tensor
from layertap.quantization.anatomy import Group
from layertap.quantization.constants import true_values
from layertap.quantization.means.ranges import headroom
from layertap.quantization.pairing.units import Unit
from layertap.quantization.scheme import Edit, Scheme, Slot
from layertap.quantization.storage import covering
from layertap.quantization.study import Study

#: Operators that ignore a value which is this far below the others. A softmax gives it a weight of e^-8.
_MARGINS = {
    **dict.fromkeys(("SOFTMAX", "Softmax"), 8.0),
    **dict.fromkeys(("MAX_POOL_2D", "REDUCE_MAX", "MaxPool", "GlobalMaxPool", "ReduceMax"), 0.0),
}
_ARITHMETIC = {"ADD", "SUB", "MUL", "DIV", "Add", "Sub", "Mul", "Div", "Max", "Min", "Cast"}
_PADS = {"PADV2", "Pad"}
#: A mask is at least this deep, and this many times as large as any ordinary value.
_DEEP, _GAP = 50.0, 4.0

Ends = tuple[float, float]


@dataclass
class Mask:
    #: The layers that ignore the masked values.
    readers: list[Unit]
    #: The quantized tensors that carry them there, each with the ends of its ordinary values.
    carriers: dict[Tensor, Ends]
    constants: list[Slot] = field(default_factory=list)
    #: The lowest value that any range has to hold because of it.
    depth: float = 0.0

    @property
    def is_padding(self) -> bool:
        return any(unit.operator in _PADS for unit, _ in self.constants)


def _ordinary_low(values: Array) -> float:
    """The lowest value above the first wide gap, if there is one."""
    nearest = max(float(values.max()), 1.0)
    magnitudes = np.unique(-values[values < -nearest].astype(np.float64))
    before = np.concatenate([[nearest], magnitudes[:-1]])
    gaps = np.flatnonzero((magnitudes >= _DEEP) & (magnitudes >= _GAP * before[: magnitudes.size]))
    return float(values[values > -magnitudes[gaps[0]]].min(initial=0) if gaps.size else values.min())


def masks(study: Study) -> list[Mask]:
    """Readers that share a mask come as one."""
    anatomy = study.anatomy
    found = [_traced(study, unit) for unit in anatomy.units if unit.operator in _MARGINS and unit.data]
    found = [mask for mask in found if mask.carriers]
    ends = _ordinary_ends(study, {tensor for mask in found for tensor in mask.carriers})
    joined: list[Mask] = []
    for mask in found:
        mask.carriers = {tensor: ends[tensor] for tensor in mask.carriers if tensor in ends}
        if not (mask.carriers and _is_real(study, mask)):
            continue
        for other in [each for each in joined if each.carriers.keys() & mask.carriers.keys()]:
            joined.remove(other)
            constants = list(dict.fromkeys(other.constants + mask.constants))
            mask = Mask(other.readers + mask.readers, other.carriers | mask.carriers, constants, other.depth)
        joined.append(mask)
    return joined


def _lowest(study: Study, tensor: Tensor) -> float:
    """What the data has shown, or else what calibration has: the data at hand may have nothing masked."""
    theirs, group = study.anatomy.twin_of(tensor), study.anatomy.group_of.get(tensor)
    return min(study.recording.ends(theirs)[0] if theirs else 0.0, group.storage.ends[0] if group else 0.0)


def _traced(study: Study, reader: Unit) -> Mask:
    """Back from a reader through all tensors that go very low, to the constants that make them do so."""
    anatomy, mask = study.anatomy, Mask([reader], {}, depth=_lowest(study, reader.data[0]))
    pending, seen = [reader.data[0]], set[Tensor]()
    while pending:
        tensor = pending.pop()
        if tensor in seen or _lowest(study, tensor) > -_DEEP:
            continue
        seen.add(tensor)
        if tensor in anatomy.group_of:
            mask.carriers[tensor] = (0.0, 0.0)
        unit = anatomy.maker.get(tensor)
        if unit and (unit.converts or unit.operator in MOVING | _ARITHMETIC):
            pending += unit.data
            large = (slot for slot in unit.learned if np.abs(true_values(anatomy, unit, slot)).max(initial=0) >= _DEEP)
            mask.constants += [(unit, slot) for slot in large]
    return mask


def _ordinary_ends(study: Study, tensors: set[Tensor]) -> dict[Tensor, Ends]:
    twins = {tensor: theirs for tensor in tensors if (theirs := study.anatomy.twin_of(tensor))}
    ends = defaultdict[Tensor, Ends](lambda: (0.0, 0.0))
    for values in study.recording.replay() if twins else ():
        for tensor, theirs in twins.items():
            if theirs in values and values[theirs].size:
                found, (low, high) = np.nan_to_num(values[theirs]), ends[tensor]
                ends[tensor] = min(low, _ordinary_low(found)), max(high, float(found.max()))
    return dict(ends)


def _is_real(study: Study, mask: Mask) -> bool:
    """Whether low values stand apart from the ordinary ones. Drops the carriers and constants that have none."""

    def apart(ends: Ends) -> float:
        return _GAP * max(-ends[0], ends[1], 1.0)

    read, ends = next(iter(mask.carriers.items()))
    innocent = {tensor for tensor, own in mask.carriers.items() if _lowest(study, tensor) >= -apart(own)}
    mask.carriers = {tensor: own for tensor, own in mask.carriers.items() if tensor not in innocent}
    mask.constants = [
        (unit, slot)
        for unit, slot in mask.constants
        if unit.layer.outputs[0] not in innocent and np.abs(true_values(study.anatomy, unit, slot)).max() > apart(ends)
    ]
    theirs = study.anatomy.twin_of(read)
    was_seen = bool(theirs and study.recording.ends(theirs)[0] < -apart(ends))
    return read in mask.carriers and (was_seen or bool(mask.constants))


def groups_of(study: Study, mask: Mask) -> list[Group]:
    """Those that the readers read come first."""
    anatomy = study.anatomy
    read = [anatomy.before_conversions(unit.data[0]) for unit in mask.readers]
    return list(dict.fromkeys(anatomy.group_of[each] for each in (*read, *mask.carriers) if each in mask.carriers))


def shrunk(study: Study, mask: Mask) -> Edit | None:
    """The mask just deep enough to be ignored, and ranges to fit. None if a layer in its way can't be rewritten."""
    anatomy, groups = study.anatomy, groups_of(study, mask)
    if any(group.is_frozen or group.is_prescribed for group in groups):
        return None
    room, margin = headroom(study), max(_MARGINS[unit.operator] for unit in mask.readers)
    read = {anatomy.group_of.get(anatomy.before_conversions(unit.data[0])) for unit in mask.readers}
    spreads = {tensor: room * (high - low) for tensor, (low, high) in mask.carriers.items()}
    at_readers = max(spread for tensor, spread in spreads.items() if anatomy.group_of[tensor] in read or not any(read))
    # Scores that are masked before they are scaled down need a margin that is as much larger.
    depth = max(spreads.values()) + margin * max(1.0, max(spreads.values()) / (at_readers or 1.0))
    ranges, masked_below = {}, {}
    for group in groups:
        ends = [_ends(study, mask, tensor) for tensor in group.tensors]
        low, high = room * min(low for low, _ in ends), room * max(high for _, high in ends)
        masked_below[group] = low - margin
        low -= margin if group in read else depth
        ranges[group] = covering(low, high, group.storage.dtype, anatomy.is_symmetric(group.storage.dtype))
    scheme = Scheme(ranges=ranges, limits=dict.fromkeys(mask.constants, depth), masked_below=masked_below)
    what, value = ("pad value", ranges[groups[0]].ends[0]) if mask.is_padding else ("mask", -depth)
    order = f"Make the {what} {value + 0.0:.3g}, which is low enough, and calibrate the tensors that hold it again."
    return Edit("mask", scheme, order, [group.entries[0] for group in groups if group.entries])


def _ends(study: Study, mask: Mask, tensor: Tensor) -> Ends:
    theirs = study.anatomy.twin_of(tensor)
    if tensor in mask.carriers or theirs is None:
        return mask.carriers.get(tensor, (0.0, 0.0))
    low, high = study.recording.ends(theirs)
    # Another reader's tensor may be masked as well.
    return max(low, -_GAP * max(high, _DEEP)), high
