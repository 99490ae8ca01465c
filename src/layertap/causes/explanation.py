"""The step that explains: each fault's cause, its pattern, and maps of it."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from layertap.causes.padding import filled_cells
from layertap.causes.pattern import pattern
from layertap.causes.search import causes, rounding_causes
from layertap.causes.trial import Trial
from layertap.dialects import channel_axis
from layertap.graph import Tensor
from layertap.judging.distance import aligned
from layertap.judging.evidence import Evidence
from layertap.judging.fault import Fault
from layertap.judging.maps import FAULT_CELLS, FAULT_VIEWS, layer_view
from layertap.reference import Expected, Unsupported

#: A dump of another model makes every layer a finding. After this long, the rest are left without a cause.
PATIENCE = 60
_MOST_NAMED = 4


def explain(
    faults: Sequence[Fault],
    unsteady: Collection[Tensor],
    suspected: Collection[str] = (),
    most: int | None = _MOST_NAMED,
) -> tuple[list[Fault], int]:
    """The faults with their causes, and for how many there was no time.

    `unsteady` tensors differ from run to run. The runtime is known to make the `suspected` mistakes elsewhere.
    A cause names the `most` mistakes that fit, or with None all.
    """
    deadline = time.monotonic() + PATIENCE
    explained, left_out, views = [], 0, 0
    for fault in faults:
        if fault.evidence:
            in_time = time.monotonic() <= deadline
            fault = _explained(
                fault, fault.evidence, unsteady, suspected, most, with_view=views < FAULT_VIEWS, with_cause=in_time
            )
            views += 1
            left_out += not in_time
        explained.append(fault)
    return explained, left_out


def _explained(
    fault: Fault,
    evidence: Evidence,
    unsteady: Collection[Tensor],
    suspected: Collection[str],
    most: int | None,
    with_view: bool,
    with_cause: bool,
) -> Fault:
    try:
        with np.errstate(all="ignore"):
            expected = evidence.expected()
            if with_view:
                seen = evidence.observed[evidence.tensor]
                sample = evidence.sample if fault.kind == "rounding" else fault.sample
                view = layer_view(evidence.layer, expected, seen, evidence.allowance, sample, FAULT_CELLS)
                fault = replace(fault, view=view)
            if any(layer.subgraphs for layer in fault.layers):
                # Its bodies are checked, and explained, by themselves.
                return fault
            if fault.kind == "rounding":
                return replace(fault, cause=next(rounding_causes(evidence, expected), None))
            places = _pattern(evidence, expected)
            if evidence.tensor in unsteady:
                places.append("different on each run")
            fault = replace(fault, pattern="; ".join(places) or None)
            if with_cause:
                moving = [layer for layer in evidence.replay.layers if layer in fault.layers]
                fault = replace(
                    fault, cause=fault.cause or _in_words(causes(evidence, expected, moving, suspected), most)
                )
            return fault
    except Unsupported:
        return fault


def _pattern(evidence: Evidence, expected: Expected) -> list[str]:
    seen = aligned(evidence.observed[evidence.tensor], expected.value.shape)
    if seen is None:
        return ["shape"]
    values = evidence.replay.run(count=len(evidence.replay.layers) - 1)
    filled = filled_cells(Trial(evidence.replay, evidence.layer, evidence.tensor, values, evidence.observed))
    allowance = expected.allowance if evidence.allowance is None else evidence.allowance
    return pattern(expected, seen, allowance, channel_axis(evidence.layer, seen.ndim), filled)


def _in_words(found: list[str], most: int | None) -> str | None:
    if len(found) < 2:
        return found[0] if found else None
    return f"{'; or '.join(found[:most])} ({len(found)} mistakes fit)"
