"""Each command's result as a sheet."""

from dataclasses import replace
from typing import Any

import click

from layertap.report.check_sheet import check_sheet
from layertap.report.diff_sheet import diff_sheet
from layertap.report.sheet import Entry, Node, Note, Sheet, joined, relative
from layertap.report.terminal import blame as blame_terminal
from layertap.report.terminal import compare as compare_terminal
from layertap.report.terminal import quant as quant_terminal
from layertap.report.text import number
from layertap.results.check import CheckResult
from layertap.results.compare import CompareResult
from layertap.results.diff import DiffResult
from layertap.results.quant import LOW_DB, LayerLoss, QuantResult

#: An SQNR above this gets no colour.
_CLEAN_DB = 45.0


def sheet(result: Any) -> Sheet:
    if isinstance(result, CheckResult):
        return _with_source(result) if result.blame else check_sheet(result)
    if isinstance(result, DiffResult):
        return diff_sheet(result)
    return _quant(result) if isinstance(result, QuantResult) else _compare(result)


def _with_source(result: CheckResult) -> Sheet:
    """The page of what is to blame first, or else the runtime's, under the verdict on all three."""
    assert result.blame and result.conversion
    sheets = {
        "conversion": diff_sheet(result.conversion),
        "quantization": result.quantization and _quant(result.quantization),
        "runtime": check_sheet(blame_terminal.runtime_alone(result)),
    }
    guilty = [stage for stage, status in vars(result.blame).items() if status == "fault"]
    shown = sheets[[*guilty, "runtime"][0]]
    assert shown
    others = [note for stage in guilty[1:] if (other := sheets[stage]) for note in other.findings]
    return replace(
        shown,
        command="check",
        verdict=result.verdict,
        headline=click.unstyle(blame_terminal.verdict(result)),
        findings=[*shown.findings, *others],
        remarks=[*(" ".join(click.unstyle(line).split()) for line in blame_terminal.stages(result)), *shown.remarks],
    )


def _quant(result: QuantResult) -> Sheet:
    entries: Any = {(row.subgraph, row.tensors[0]): _lost(row) for row in result.layers}
    nodes, notes = joined(result._outline, entries), []
    keys = {node.tensor: node.key for node in nodes}
    for finding in result.findings:
        where = f"Layer {finding.layers[0]} ({finding.operators[0]})" if finding.layers else "The input"
        rows = {
            "cause": finding.cause,
            "remedy": finding.remedy or None,
            "own SQNR": _decibels(finding.own_sqnr_db),
            "alone, at the outputs": _decibels(finding.output_sqnr_db),
        }
        notes.append(Note(f"{where}: {finding.kind}", rows, keys[finding.tensors[0]]))
        entry = entries[finding.subgraph, finding.tensors[0]]
        entry.facts = {"Cause": finding.cause, **entry.facts}
    ends = f"{_CLEAN_DB:g} dB", f"{LOW_DB:g} dB"
    return Sheet(
        "quant",
        result.verdict,
        click.unstyle(quant_terminal.verdict(result)),
        quant_terminal.heading(result),
        notes,
        [*quant_terminal.facts(result)],
        nodes,
        ["Own dB", "Limit dB", "Total dB", "Weights dB", "Clipped %", "Levels %"],
        [("Own loss", *ends), ("Total loss", *ends)],
        "Signal to noise in dB: each layer's own, and the total. Higher is better",
        {2: "line", 1: "limit", 0: "dot"},
        logarithmic=False,
        sides=("Float", "Quantized"),
    )


def _decibels(value: float | None) -> str | None:
    return None if value is None else f"{value:.1f} dB"


def _lost(row: LayerLoss) -> Entry:
    def span(ends: list[float] | None) -> str | None:
        return f"{number(ends[0])} to {number(ends[1])}" if ends else None

    shares = [None if each is None else 100 * each for each in (row.clipped, row.levels_used)]
    losses = row.own_sqnr_db, row.sqnr_db
    shades = [None if each is None else min(1, max(0, (_CLEAN_DB - each) / (_CLEAN_DB - LOW_DB))) for each in losses]
    facts = {
        "Note": row.note,
        "Can store": span(row.range),
        "Values span": span(row.data_range),
        "Bias": _decibels(row.bias_sqnr_db),
        "At the output": _decibels(row.sensitivity_db),
        "Twin": row.twin,
    }
    return Entry(row.status, [losses[0], LOW_DB, losses[1], row.weight_sqnr_db, *shares], shades, facts, row._view)


def _compare(result: CompareResult) -> Sheet:
    rows = result.tensors
    shades = relative([row.max_difference for row in rows], [row.unit for row in rows])
    entries = {
        row.name: Entry(
            row.status,
            [row.max_difference, row.mean_difference, row.sqnr_db, row.unit],
            [shade],
            {"Note": row.note, "Cosine": None if row.cosine is None else f"{row.cosine:.6f}"},
            row._view,
        )
        for row, shade in zip(rows, shades, strict=True)
    }
    if result._outline:
        nodes = joined(result._outline, {(result._outline[0].subgraph, name): each for name, each in entries.items()})
    else:
        nodes = [Node(f"tensor-{i}", name, None, each) for i, (name, each) in enumerate(entries.items())]
    first = [node for node in nodes if node.tensor == result.first_divergence]
    return Sheet(
        "compare",
        result.verdict,
        click.unstyle(compare_terminal.verdict(result)),
        [f"A: {result.a}", f"B: {result.b}"],
        [Note(f"{node.tensor} is the first to diverge", {"why": node.entry.facts["Note"]}, node.key) for node in first],
        compare_terminal.remarks(result),
        nodes,
        ["Largest difference", "Mean difference", "SQNR dB", "Unit"],
        [("Difference", "none", "the largest")],
        "The difference between A and B",
        {1: "line", 0: "dot"},
        sides=("A", "B"),
        first=next((node.key for node in nodes if node.entry.values and node.entry.values[0]), None),
    )
