"""The result of `diff` as a sheet with two graphs."""

from typing import Any

import click

from layertap.report.sheet import Entry, Node, Note, Sheet, joined, layer_key, relative
from layertap.report.terminal import diff as terminal
from layertap.results.diff import DiffLayer, DiffResult


def diff_sheet(result: DiffResult) -> Sheet:
    drifts = relative([each.drift for each in result.layers], [""] * len(result.layers))
    ours: Any = {(it.subgraph, it.index): _entry(it, drift) for it, drift in zip(result.layers, drifts, strict=True)}
    theirs: Any = {(it.subgraph, it.index): _entry(it, None) for it in result.source_layers}
    converted, source = joined(result._outline, ours), joined(result._source_outline, theirs)
    for node in source:
        node.key, node.is_source = f"source-{node.key}", True
        node.after = [len(converted) + position for position in node.after]
    _introduce(converted, source)
    _introduce(source, converted)
    notes = []
    for finding in result.findings:
        title, rows = terminal.described(finding, result)
        both = _numbered(converted, finding.layers), _numbered(source, finding.source_layers)
        for own, other in (both, both[::-1]):
            for node in own:
                node.entry.facts = {"Cause": finding.cause, "Pattern": finding.pattern, **node.entry.facts}
                node.partner = other[-1].key if other else node.partner
        measured = [node.key for node in both[0] if node.entry.view] or [node.key for node in both[0]]
        key = measured[0] if measured else layer_key(finding.subgraph, 0)
        notes.append(Note(title, {label: "; ".join(texts) for label, texts in rows.items()}, key))
    return Sheet(
        "diff",
        result.verdict,
        click.unstyle(terminal.verdict(result)),
        [*terminal.heading(result)],
        notes,
        [*terminal.remarks(result)],
        [*converted, *source],
        ["Own error", "Allowance", "Drift"],
        [("Own error", "none", "the allowance"), ("Drift", "none", "the largest")],
        "The converted model's own error against what rounding explains, and its drift",
        {2: "line", 1: "limit", 0: "dot"},
        sides=("Source", "Converted"),
    )


def _entry(layer: DiffLayer, drift: float | None) -> Entry:
    error = layer.own_error
    share = error and min(1.0, error / layer.allowance if layer.allowance else 1.0)
    facts = {"Twin": layer.twin, "Layout": layer.layout, "Note": layer.note}
    return Entry(layer.status, [error, layer.allowance, layer.drift], [share, drift], facts, layer._view)


def _introduce(nodes: list[Node], others: list[Node]) -> None:
    keys = {name: node.key for node in others if node.block for name in node.block.outputs}
    for node in nodes:
        node.partner = keys.get(node.entry.facts.get("Twin") or "")


def _numbered(nodes: list[Node], indices: list[int]) -> list[Node]:
    return [node for node in nodes if node.block and node.block.index in indices]
