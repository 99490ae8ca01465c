"""Another range for a group of tensors, in the type that it has."""

import math
from collections.abc import Iterator

from layertap.quantization.anatomy import Group
from layertap.quantization.scheme import Edit, Scheme
from layertap.quantization.storage import Storage, covering
from layertap.quantization.study import Study

#: Shares of the data's range that are tried, where clipping a few large values may serve all others.
_CLIPPED = (0.5, 0.25, 0.1, 0.03)
#: Whether clipping is safe can't be told from fewer samples.
_ENOUGH_TO_CLIP = 4
#: A range that holds the data is only replaced by one with steps that are this much finer.
_FINER = 1.4
#: Sixteen bits have room for a range that is this much wider than the data's.
ROOM_AT_16 = 2.0


def headroom(study: Study) -> float:
    """A factor on the data's range, for the larger values of samples to come. It shrinks as more have been seen."""
    return 1 + 0.25 / math.sqrt(len(study.recording.numbers))


def fitted(study: Study, group: Group, scheme: Scheme, share: float = 1.0) -> Storage:
    """The group's type, over the data's range or a share of it."""
    (low, high), dtype = study.ends(group, scheme), group.storage.dtype
    limit = share * max(-low, high)
    room = ROOM_AT_16 if group.storage.bits >= 16 else headroom(study) if share == 1 else 1
    return covering(room * max(low, -limit), room * min(high, limit), dtype, study.anatomy.is_symmetric(dtype))


def better_ranges(study: Study, scheme: Scheme, group: Group) -> Iterator[Edit]:
    if group.is_frozen or group.is_prescribed or group in scheme.masked_below:
        return
    now, (low, high) = scheme.narrow(group), study.ends(group, scheme)
    is_clipping = low < now.ends[0] - now.step or high > now.ends[1] + now.step
    may_clip = len(study.held) >= _ENOUGH_TO_CLIP and group.storage.bits < 16
    for share in (1.0, *(_CLIPPED if may_clip else ())):
        storage = fitted(study, group, scheme, share)
        if is_clipping or _FINER * storage.step < now.step:
            clips = ", which clips its few largest values" if share < 1 else ""
            order = f"Give its output the range {storage.ends[0]:.4g} to {storage.ends[1]:.4g}{clips}."
            yield Edit("range", Scheme(ranges={group: storage}), order, group.entries)
