"""The result of `check` as a sheet."""

from typing import Any

import click

from layertap.report.sheet import Entry, Node, Note, Sheet, joined, layer_key, relative
from layertap.report.terminal import check as terminal
from layertap.report.terminal.placement import ran_on
from layertap.results.check import CheckResult, LayerResult

_SHOWN = ("cause", "pattern", "optimizer", "workaround", "in code", "found", "own error", "error")


def check_sheet(result: CheckResult) -> Sheet:
    layers = {(each.subgraph, each.index): each for each in result.layers}
    drifts = relative([each.drift for each in result.layers], [each.unit for each in result.layers])
    entries: Any = {key: _entry(layer, drift) for (key, layer), drift in zip(layers.items(), drifts, strict=True)}
    notes = []
    for finding in result.findings:
        title, rows = terminal.described(finding, [layers[finding.subgraph, i] for i in finding.layers], result)
        key = layer_key(finding.subgraph, finding.layers[-1])
        notes.append(Note(title, {label: rows.get(label) for label in _SHOWN}, key))
        facts = {"Cause": finding.cause, "Pattern": finding.pattern}
        if finding.kind in ("fusion", "region"):
            tapped = ". The figures above are with a tap after each" * (finding.kind == "fusion")
            facts |= {"Group": title + tapped, "Its error": rows.get("error")}
        for entry in (entries[finding.subgraph, index] for index in finding.layers):
            entry.facts = {**facts, **entry.facts}
    nodes, closest = joined(result._outline, entries), terminal.closest(result)
    _explain_control_flow(nodes, result)
    return Sheet(
        "check",
        result.verdict,
        click.unstyle(terminal.verdict(result)),
        [*terminal.heading(result)],
        notes,
        [*terminal.remarks(result)],
        nodes,
        ["Own error", "Allowance", "Drift", "Unit", "Error / allowance"],
        [("Own error", "none", "the allowance"), ("Drift", "none", "the largest")],
        "Own error against allowance, and drift",
        {2: "line", 1: "limit", 0: "dot"},
        first=layer_key(closest.subgraph, closest.index) if closest else None,
    )


def _entry(layer: LayerResult, drift: float | None) -> Entry:
    error = layer.own_error
    share = error and (error / layer.allowance if layer.allowance else float("inf"))
    note = "hardly tested: its output was constant or saturated" if layer.hardly_tested else None
    if layer.status == "unobserved":
        note = "it has no tap, and is judged by what later layers gave"
    facts = {
        "Wrong elements": f"{layer.wrong:,} of {layer.elements:,}" if layer.wrong else None,
        "Note": layer.note or note,
        "Arithmetic": layer.arithmetic,
        "Judged by": None if layer.judged_by == "reference" else layer.judged_by,
        "Ran on": ran_on(layer),
    }
    values = [error, layer.allowance, layer.drift, None if error is None else layer.unit, share]
    return Entry(layer.status, values, [share and min(1.0, share), drift], facts, layer._view)


def _explain_control_flow(nodes: list[Node], result: CheckResult) -> None:
    """Link each caller to its bodies, and say why a layer has no result."""
    layers = {(each.subgraph, each.index): each for each in result.layers}
    blocks = [(node, node.block) for node in nodes if node.block]
    starts = {block.subgraph: node.key for node, block in reversed(blocks) if block.index is not None}
    passed_over: set[int] = set()
    for node, block in blocks:
        layer = layers.get((block.subgraph, block.index))  # type: ignore[arg-type]
        for name, number in block.bodies.items():
            entered = layer._entered if layer else None
            has_run = block.subgraph not in passed_over and (entered is None or name in entered)
            passed_over.update([] if has_run else [number])
            said = ", which didn't run" if not has_run else "" if entered is None else ", which ran"
            node.links += [(f"{name}: subgraph {number}{said}", starts[number])] if number in starts else []
        if block.index is not None and layer is None:
            never = block.subgraph in passed_over
            why = "these inputs don't take its branch" if never else "it only computes constants, or was not chosen"
            node.entry = Entry("not run" if never else "unobserved", facts={"Note": why})
        elif layer and block.subgraph in passed_over:
            node.entry.facts = {**node.entry.facts, "Branch": "these inputs don't take it, so it was run alone"}
