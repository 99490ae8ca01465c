"""One result from two: of other samples, or of other layers."""

from dataclasses import replace

from layertap.results.check import CheckResult, Device, LayerResult, Region, worse_untouched

_STATUS_ORDER = ("unobserved", "ok", "unchecked", "fault")


def merged(first: CheckResult, second: CheckResult, offset: int) -> CheckResult:
    """Each layer and region keeps its worst result. The samples of `second` are numbered from `offset`."""
    layers = {(layer.subgraph, layer.index): layer for layer in first.layers}
    worse_in_second = set()
    for layer in second.layers:
        key, new = (layer.subgraph, layer.index), _renumbered(layer, offset)
        old = layers.get(key, new)
        if old is new or _severity(new) > _severity(old):
            worse_in_second.add(key)
        layers[key] = _combined(new, old) if key in worse_in_second else _combined(old, new)
    findings = {(finding.subgraph, *finding.layers): finding for finding in first.findings}
    for finding in second.findings:
        place = finding.subgraph, *finding.layers
        if place not in findings or (finding.subgraph, finding.layers[-1]) in worse_in_second:
            findings[place] = finding
    ranked = sorted(first.regions + second.regions, key=_region_severity)
    regions = {(region.subgraph, *region.layers): region for region in ranked}
    result = replace(
        first,
        samples=offset + second.samples,
        untouched=worse_untouched(first.untouched, second.untouched),
        findings=[findings[place] for place in sorted(findings)],
        layers=list(layers.values()),
        regions=[regions[place] for place in sorted(regions)],
        notes=list(dict.fromkeys(first.notes + second.notes)),
        failure=first.failure or second.failure,
        device=_busier(first.device, second.device),
    )
    result._outline = first._outline
    return result


def _busier(first: Device | None, second: Device | None) -> Device | None:
    """A device is idle only if it took nothing of any part."""
    told = [device for device in (first, second) if device]
    return max(told, key=lambda device: (bool(device.first), not device.was_idle, device.taken or 0), default=None)


def _severity(layer: LayerResult) -> tuple[int, bool, float]:
    error = layer.own_error or 0.0
    return _STATUS_ORDER.index(layer.status), layer.wrong > 0, error / layer.allowance if layer.allowance else error


def _region_severity(region: Region) -> tuple[bool, bool, float]:
    return region.status == "fault", not region.conclusive, region.error


def _renumbered(layer: LayerResult, offset: int) -> LayerResult:
    result = replace(layer, worst=layer.worst and replace(layer.worst, sample=layer.worst.sample + offset))
    result._view = layer._view and replace(layer._view, sample=layer._view.sample + offset)
    result._entered = layer._entered
    return result


def _combined(worse: LayerResult, other: LayerResult) -> LayerResult:
    drifts = [layer.drift for layer in (worse, other) if layer.drift is not None]
    result = replace(worse, drift=max(drifts, default=None), hardly_tested=worse.hardly_tested and other.hardly_tested)
    result._view = worse._view
    if worse._entered is not None and other._entered is not None:
        result._entered = worse._entered | other._entered
    return result
