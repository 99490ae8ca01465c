"""The result of `diff`, on one screen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import click

from layertap.base import shell
from layertap.base.wording import ranges
from layertap.report.text import count, fed, names, number, plain, short, table
from layertap.results.diff import DiffFinding, DiffLayer, DiffResult

_MOST_FINDINGS, _MOST_LAYERS, _MOST_LINES = 10, 5, 6
_TITLES = {"conversion": "changed", "region": "changed somewhere inside", "precision": "lost too much to rounding"}


def render(result: DiffResult, every_layer: bool = False) -> str:
    lines = [*heading(result), ""]
    if every_layer:
        lines += [*_layer_table(result.layers), ""]
    shown = result.findings if every_layer else result.findings[:_MOST_FINDINGS]
    for finding in shown:
        lines += [*finding_lines(finding, result), ""]
    if len(shown) < len(result.findings):
        lines += [f"... and {len(result.findings) - len(shown)} more findings; --verbose shows all.", ""]
    return "\n".join([*lines, verdict(result), *(f"  {line}" for line in remarks(result))])


def finding_lines(finding: DiffFinding, result: DiffResult) -> Iterator[str]:
    title, rows = described(finding, result)
    yield click.style(title, fg="red", bold=True)
    for label, texts in rows.items():
        yield from (f"  {label * (not at):<10} {plain(text)}" for at, text in enumerate(texts))


def heading(result: DiffResult) -> Iterator[str]:
    yield f"{plain(result.model)} against its source {plain(result.source)}, {count(result.samples, 'sample')}"
    yield from fed(result.inputs)
    changed = {name: given for name, given in result.paired_inputs.items() if name != given}
    for name, given in list(changed.items())[:_MOST_LINES]:
        yield f"  the converted model's {short(name, 40)} <- {plain(given)}"


def described(finding: DiffFinding, result: DiffResult) -> tuple[str, dict[str, list[str]]]:
    ours = [layer for layer in result.layers if layer.index in finding.layers]
    theirs = [layer for layer in result.source_layers if layer.index in finding.source_layers]
    found = finding.summary + f" (sample {finding.sample})" * (result.samples > 1)
    rows = {
        "found": [found],
        "cause": [finding.cause] if finding.cause else [],
        "pattern": [finding.pattern] if finding.pattern else [],
        "source": _listed(theirs) or [f"nothing after {names(finding.source)}"],
        "converted": _listed(ours),
    }
    if finding.kind == "region":
        rows["note"] = ["The region is large, as no tensor inside it could be paired."]
    if not ours:
        return f"An output {_TITLES[finding.kind]}", rows
    operators = short(" + ".join(layer.operator for layer in ours))
    return f"{_where(finding.layers).capitalize()} ({operators}) {_TITLES[finding.kind]}", rows


def _where(indices: Sequence[int]) -> str:
    return f"layer{'s' if len(indices) > 1 else ''} {ranges(indices)}"


def _listed(layers: Sequence[DiffLayer]) -> list[str]:
    def line(layer: DiffLayer) -> str:
        options = ", ".join(
            f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in layer.options.items()
        )
        return f"{layer.index} {layer.operator} {short(', '.join(layer.tensors), 44)}  {short(options, 110)}".rstrip()

    if len(layers) <= _MOST_LAYERS:
        return [*map(line, layers)]
    return [*map(line, layers[:2]), f"... {len(layers) - 4} more", *map(line, layers[-2:])]


def verdict(result: DiffResult) -> str:
    total = count(len(result.layers), "layer")
    if result.verdict == "fault":
        blamed = sorted({index for finding in result.findings for index in finding.layers})
        where = f"{len(blamed)} of {total}: {_where(blamed)}" if blamed else "an output"
        return f"{click.style('FAULT', fg='red', bold=True)}: the conversion changed {where}."
    if result.verdict == "ok":
        paired = sum(layer.status == "ok" for layer in result.layers)
        label = click.style("OK", fg="green", bold=True)
        return f"{label}: the two agree within rounding, at every output and at {paired} of {total}."
    reason = (
        "no gross fault found, but the converted model is quantized"
        if result.quantized
        else "no fault found, but the two can't be called the same"
    )
    return f"{click.style('INCOMPLETE', fg='yellow', bold=True)}: {reason}."


def remarks(result: DiffResult) -> Iterator[str]:
    yield from (f"{plain(doubt)}." for doubt in result.doubts[:_MOST_LINES])
    unchecked = defaultdict(list)
    for layer in (each for each in result.layers if each.status == "unchecked"):
        unchecked[layer.note].append(layer.index)
    for reason, indices in list(unchecked.items())[:_MOST_LINES]:
        yield f"Unchecked, as {plain(reason or '')}: {_where(indices)}."
    worst_first = sorted((each for each in result.outputs if each.source), key=lambda each: -(each.difference or 0))
    for output in worst_first[:_MOST_LINES]:
        twin = ", ".join(filter(None, [short(output.source or "", 40), output.layout]))
        yield f"Output {short(output.name, 40)} is the source's {twin}{_off_by(output.difference)}."
    yield from map(plain, result.notes[:_MOST_LINES])
    if result.quantized:
        command = shell.joined(["layertap", "quant", result.model, "--float", result.source, "-i", "DATA"])
        yield f"For what its quantization loses, run: {plain(command)}"


def _off_by(share: float | None) -> str:
    if share is None:
        return ", and could not be computed"
    if share == float("inf"):
        return ", but with another shape, NaN or infinity"
    return (
        f", off by {f'{share:.0%}' if share >= 0.01 else number(share)} of its largest value" if share else ", exactly"
    )


def _layer_table(layers: Sequence[DiffLayer]) -> list[str]:
    rows = (
        [
            str(it.index),
            it.operator,
            it.status,
            *map(number, (it.own_error, it.allowance, it.drift)),
            short(it.twin or "-", 44),
        ]
        for it in layers
    )
    return table(
        ["layer", "operator", "status", "own error", "allowance", "drift", "twin"],
        ([*map(plain, row)] for row in rows),
        (0, 3, 4, 5),
    )
