"""With a model: whether a difference is rounding, by the verdict that `check` gives each dump."""

from collections.abc import Mapping
from dataclasses import replace

from layertap.base.wording import ranges
from layertap.graph import Graph
from layertap.results.check import CheckResult
from layertap.results.compare import Row


def blamed(graph: Graph, rows: list[Row], checks: Mapping[str, CheckResult]) -> list[Row]:
    """A difference is rounding unless something before it is wrong, different or unjudged. `checks` go by side."""
    differing = {row.name for row in rows if row.status != "same"}
    reasons = {tensor.name: "the inputs differ" for tensor in graph.inputs if tensor.name in differing}
    troubles = [_troubles(check, graph.index, side) for side, check in checks.items()]
    for layer in graph.operations:
        inherited = [reasons[tensor.name] for tensor in layer.operands if tensor.name in reasons]
        own = [trouble[layer.index] for trouble in troubles if layer.index in trouble]
        if inherited or own:
            reasons |= {tensor.name: (inherited or own)[0] for tensor in layer.outputs}
    return [_with_reason(row, reasons.get(row.name)) for row in rows]


def _troubles(check: CheckResult, subgraph: int, side: str) -> dict[int | None, str]:
    """By layer index: why its output can't be trusted."""
    layers = {layer.index: layer for layer in check.layers if layer.subgraph == subgraph}
    troubles: dict[int | None, str] = {}

    def note(index: int, state: str) -> None:
        troubles[index] = f"layer {index} ({layers[index].operator}) {state} in {side}"

    for region in check.regions:
        if not region.conclusive:
            troubles[region.layers[-1]] = f"layers {ranges(region.layers)} could hide a fault in {side}"
    for index, layer in layers.items():
        if layer.status == "unchecked":
            note(index, "could not be judged")
    for finding in check.findings:
        note(finding.layers[-1], "ends a wrong region" if finding.kind == "region" else "is wrong")
    return troubles


def _with_reason(row: Row, reason: str | None) -> Row:
    if row.status != "diverged" or row.note is not None:
        return row
    result = replace(row, status="diverged" if reason else "rounding", note=reason)
    result._view = row._view
    return result
