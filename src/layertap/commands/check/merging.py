"""Adding up the checks of several shards of samples."""

from layertap.commands.check.graph_check import UNTOUCHED_ORDER
from layertap.results.check import CheckResult, LayerResult

_STATUS_ORDER = ("unobserved", "ok", "unchecked", "fault")


def _severity(layer: LayerResult) -> tuple[int, bool, float]:
    error = layer.own_error or 0.0
    return _STATUS_ORDER.index(layer.status), layer.wrong > 0, error / layer.allowance if layer.allowance else error


def merge(total: CheckResult, part: CheckResult) -> None:
    """Add the shard that follows those in `total`. Each layer and region keeps its worst result."""
    layers = {(each.subgraph, each.index): each for each in total.layers}
    worse = set()
    for new in part.layers:
        if new.worst:
            new.worst.sample += total.samples
        if new._view:
            new._view.sample += total.samples
        old = layers.setdefault(key := (new.subgraph, new.index), new)
        kept = layers[key] = max(old, new, key=_severity)
        kept.drift = max((each.drift for each in (old, new) if each.drift is not None), default=None)
        kept.hardly_tested = old.hardly_tested and new.hardly_tested
        if kept is new:
            worse.add(key)
    findings = {(each.subgraph, *each.layers): each for each in total.findings}
    for found in part.findings:
        place = found.subgraph, *found.layers
        if place not in findings or (found.subgraph, found.layers[-1]) in worse:
            findings[place] = found
    ranked = sorted(
        total.regions + part.regions, key=lambda each: (each.status == "fault", not each.conclusive, each.error)
    )
    regions = {(each.subgraph, *each.layers): each for each in ranked}
    total.layers, total.findings = [*layers.values()], [findings[each] for each in sorted(findings)]
    total.regions = [regions[each] for each in sorted(regions)]
    if not total.samples:
        total.precision, total.runtime, total._outline = part.precision, part.runtime, part._outline
    total.untouched = max(total.untouched, part.untouched, key=UNTOUCHED_ORDER.index)
    total.notes, total.failure = list(dict.fromkeys(total.notes + part.notes)), total.failure or part.failure
    total.samples += part.samples
