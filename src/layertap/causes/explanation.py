"""Filling in each finding's cause and pattern."""

import contextlib
import time
from collections.abc import Collection, Sequence

import numpy as np

from layertap.causes.padding import filled_cells
from layertap.causes.pattern import pattern
from layertap.causes.search import causes, rounding_causes
from layertap.causes.trial import Trial
from layertap.dialects import channel_axis
from layertap.graph import Layer, Tensor
from layertap.judging.evidence import Scene
from layertap.judging.measure import aligned
from layertap.reference import Expected, Unsupported
from layertap.results.check import Finding

#: A dump of another model makes every layer a finding. After this long, the rest are left without a cause.
PATIENCE = 60
_MOST_NAMED = 4


def explain(found: Sequence[tuple[Finding, Sequence[Layer], Scene]], unsteady: Collection[Tensor]) -> int:
    """`unsteady` is the tensors that differ from run to run. Gives how many findings there was no time for."""
    deadline, left_out = time.monotonic() + PATIENCE, 0
    for finding, layers, scene in found:
        if any(each.subgraphs for each in layers):
            # Its bodies are checked, and explained, by themselves.
            continue
        with np.errstate(all="ignore"), contextlib.suppress(Unsupported):
            expected = scene.expected()
            if finding.kind == "rounding":
                finding.cause = next(rounding_causes(scene, expected), None)
                continue
            places = _pattern(scene, expected) + ["different on each run"] * (scene.tensor in unsteady)
            finding.pattern = "; ".join(places) or None
            if time.monotonic() > deadline:
                left_out += 1
            else:
                finding.cause = _in_words(
                    causes(scene, expected, [each for each in scene.replay.layers if each in layers])
                )
    return left_out


def _pattern(scene: Scene, expected: Expected) -> list[str]:
    seen = aligned(scene.observed[scene.tensor], expected.value.shape)
    if seen is None:
        return ["shape"]
    values = scene.replay.run(count=len(scene.replay.layers) - 1)
    filled = filled_cells(Trial(scene.replay, scene.layer, scene.tensor, values, scene.observed))
    allowance = expected.allowance if scene.allowance is None else scene.allowance
    return pattern(expected, seen, allowance, channel_axis(scene.layer, seen.ndim), filled)


def _in_words(found: list[str]) -> str | None:
    if len(found) < 2:
        return found[0] if found else None
    return f"{'; or '.join(found[:_MOST_NAMED])} ({len(found)} mistakes fit)"
