"""The result of `quant`."""

import textwrap
from collections.abc import Iterator

import click

from layertap.report.text import count, fed, names, plain, short, table, tensor_name
from layertap.results.quant import GOAL_DB, LayerLoss, LossFinding, OutputLoss, QuantResult

_MOST_ROWS = 10
_LABELS = {"ok": ("OK", "green"), "fault": ("FAULT", "red"), "incomplete": ("INCOMPLETE", "yellow")}


def _db(value: float | None) -> str:
    return "-" if value is None else "exact" if value > 120 else f"{value:.1f}"


def _decibels(value: float | None) -> str:
    return _db(value) if value is None or value > 120 else f"{_db(value)} dB"


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _cells(row: LayerLoss, sensitivity: bool) -> list[str]:
    losses = [row.own_sqnr_db, row.sqnr_db, row.weight_sqnr_db, *[row.sensitivity_db] * sensitivity]
    place = ["" if row.index is None else str(row.index), short(row.operator, 18), row.status]
    return [*place, *map(_db, losses), _share(row.clipped), _share(row.levels_used), tensor_name(row.tensors[0], 32)]


def heading(result: QuantResult) -> list[str]:
    against = f" against {plain(result.twin)}" if result.twin else ""
    return [
        f"{plain(result.model)} on {result.backend}{against}, {count(result.samples, 'sample')}",
        *fed(result.inputs),
    ]


def verdict(result: QuantResult) -> str:
    label, colour = _LABELS[result.verdict]
    found = count(len(result.findings), "finding") if result.findings else "no finding"
    return f"{click.style(label, fg=colour, bold=True)}: {found}."


def render(result: QuantResult, every_layer: bool) -> str:
    lines = [*heading(result), ""]
    rows, sensitivity = result.layers, result.keep_in_float is not None
    if not every_layer:
        rows = sorted(rows, key=lambda row: (row.status == "ok", row.own_sqnr_db is None, row.own_sqnr_db))[:_MOST_ROWS]
    header = [
        "#",
        "operator",
        "",
        "own dB",
        "total dB",
        "weights dB",
        *["output dB"] * sensitivity,
        "clipped",
        "levels",
    ]
    lines += table([*header, "tensor"], (_cells(row, sensitivity) for row in rows), (0, *range(3, len(header))))
    if len(rows) < len(result.layers):
        lines.append(f"These are the worst of {len(result.layers)}; --verbose shows all.")
    lines += ["", verdict(result)]
    for finding in result.findings:
        lines.append(f"  {finding.kind}: {_where(finding)}, {_losses(finding)}")
        lines += textwrap.wrap(
            plain(f"{finding.cause} {finding.remedy}"), 110, initial_indent="    ", subsequent_indent="    "
        )
    return "\n".join(lines + [f"  {line}" for line in facts(result)])


def _where(finding: LossFinding) -> str:
    first = f"layer {finding.layers[0]} {plain(finding.operators[0])}" if finding.layers else "the input"
    others = f" and {count(len(finding.tensors) - 1, 'more tensor')}" if finding.tensors[1:] else ""
    return f"{first} ({tensor_name(finding.tensors[0])}){others}"


def _losses(finding: LossFinding) -> str:
    own = f"own SQNR {_decibels(finding.own_sqnr_db)}"
    return (
        own
        if finding.output_sqnr_db is None
        else f"{own}; alone it can leave the outputs {_decibels(finding.output_sqnr_db)}"
    )


def _output(loss: OutputLoss) -> str:
    part = f", and {_decibels(loss.worst_part_db)} in {loss.worst_part}" if loss.worst_part else ""
    return f"Output {short(loss.name, 40)}: {_decibels(loss.sqnr_db)}{part}.{' That is ruined.' if loss.ruined else ''}"


def facts(result: QuantResult) -> Iterator[str]:
    if result.interrupted:
        yield f"Interrupted: the figures cover the first {count(result.samples, 'sample')} only."
    yield from (_output(each) for each in result.outputs if each.sqnr_db is not None)
    if result.accuracy:
        yield (
            "Accuracy: "
            + ", ".join(f"{_share(share)} {name}" for name, share in result.accuracy.items() if share is not None)
            + "."
        )
    if result.top1_agreement is not None:
        yield f"The two models pick the same class for {_share(result.top1_agreement)} of the samples."
    if result.keep_in_float is not None:
        yield f"For {GOAL_DB:g} dB at the output, keep {count(len(result.keep_in_float), 'layer')} in float."
        yield from (f"  {plain(name)}" for name in result.keep_in_float)
        if result.keep_in_float_patterns:
            yield "For ai-edge-quantizer, --json has them as regular expressions, in keep_in_float_patterns."
    for note in dict.fromkeys(row.note for row in result.layers if row.note):
        noted = [row for row in result.layers if row.note == note]
        lead = "Not judged" if noted[0].status == "unchecked" else "Low, but no finding"
        yield f"{lead}, as {note}: {names([row.tensors[0] for row in noted], 3)}."
    if result.unmatched:
        yield f"No twin: {names(result.unmatched)}."
    if result.skipped:
        yield f"Skipped {count(len(result.skipped), 'sample')}:"
        yield from (plain(f"  {each.sample}, {each.source}: {each.reason}") for each in result.skipped[:_MOST_ROWS])
    yield from map(plain, result.notes)
