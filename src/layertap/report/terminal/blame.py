"""The result of `check --source`: which of the three is to blame, on one screen."""

import dataclasses
from collections.abc import Iterator

import click

from layertap.report.terminal import check, diff, quant
from layertap.report.text import plain
from layertap.results.check import CheckResult

_MOST_FINDINGS, _MOST_REMARKS = 2, 3
_COLOURS = {"ok": "green", "fault": "red", "incomplete": "yellow"}


def render(result: CheckResult, every_layer: bool = False) -> str:
    """Also for a check without a source."""
    if result.blame is None or result.conversion is None:
        return check.render(result, every_layer)
    if every_layer:
        lines = [diff.render(result.conversion, True), ""]
        lines += [quant.render(result.quantization, True), ""] if result.quantization else []
        lines += [check.render(runtime_alone(result), True), ""]
    else:
        lines = [*check.heading(result), f"  against its source {plain(result.conversion.source)}", ""]
        lines += _findings(result)
    return "\n".join([*lines, *stages(result), "", verdict(result)])


def runtime_alone(result: CheckResult) -> CheckResult:
    alone = dataclasses.replace(result, blame=None, conversion=None, quantization=None)
    alone._outline = result._outline
    return alone


def _findings(result: CheckResult) -> Iterator[str]:
    assert result.conversion
    for changed in result.conversion.findings[:_MOST_FINDINGS]:
        yield from (*diff.finding_lines(changed, result.conversion), "")
    for lost in result.quantization.findings[:_MOST_FINDINGS] if result.quantization else ():
        yield click.style(quant_title(lost.layers, lost.operators, lost.kind), fg="red", bold=True)
        yield from (
            f"  {label:<10} {plain(text)}" for label, text in (("cause", lost.cause), ("remedy", lost.remedy)) if text
        )
        yield ""
    for wrong in result.findings[:_MOST_FINDINGS]:
        layers = [it for it in result.layers if it.subgraph == wrong.subgraph and it.index in wrong.layers]
        title, rows = check.described(wrong, layers, result)
        yield click.style(title, fg="red", bold=True)
        yield from (f"  {label:<10} {plain(text)}" for label in ("found", "cause", "pattern") if (text := rows[label]))
        yield ""


def quant_title(layers: list[int], operators: list[str], kind: str) -> str:
    where = f"Layer {layers[0]} ({plain(operators[0])})" if layers else "The input"
    return f"{where} loses by its quantization: {kind}"


def stages(result: CheckResult) -> Iterator[str]:
    """A line for each of the three, and under it why it has no verdict."""
    blame, conversion, runtime = result.blame, result.conversion, runtime_alone(result)
    assert blame and conversion
    if conversion.quantized and blame.conversion == "ok":
        yield f"Conversion    {click.style('OK', fg='green', bold=True)}: no layer differs grossly."
    else:
        yield f"Conversion    {diff.verdict(conversion)}"
        yield from _under([*diff.remarks(conversion)] * (blame.conversion == "incomplete") or conversion.notes)
    if result.quantization:
        yield f"Quantization  {quant.verdict(result.quantization)}"
    elif blame.quantization:
        yield f"Quantization  {click.style('INCOMPLETE', fg='yellow', bold=True)}: it was not measured."
        yield from _under(result.notes[-1:])
    else:
        yield "Quantization  The conversion added none."
    yield f"Runtime       {check.verdict(runtime)}"
    yield from _under([*check.remarks(runtime)] * (blame.runtime == "incomplete"))


def _under(lines: list[str]) -> list[str]:
    return [f"{'':<16}{plain(line)}" for line in lines[:_MOST_REMARKS]]


def verdict(result: CheckResult) -> str:
    assert result.blame
    label = click.style(result.verdict.upper(), fg=_COLOURS[result.verdict], bold=True)
    named = [f"the {stage}" for stage, status in vars(result.blame).items() if status == result.verdict]
    if result.verdict == "ok":
        return f"{label}: nothing is wrong with {' or '.join(named)}."
    if result.verdict == "fault":
        return f"{label}: {' and '.join(named)} {'is' if len(named) == 1 else 'are'} to blame."
    return f"{label}: no fault found, but {' and '.join(named)} could not be judged in full."
