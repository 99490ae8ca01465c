"""The result of `check`, on one screen."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from layertap.base import shell
from layertap.base.wording import ranges
from layertap.report.terminal.placement import idle, ran_on, sharing
from layertap.report.text import count, fed, names, number, plain, short, table, where
from layertap.results.check import MISPRINTED, MISPRINTED_INPUT, CheckResult, Finding, LayerResult, Region
from layertap.results.sweep import SweepFinding

_MOST_FINDINGS, _MOST_LINES = 20, 6
_TITLES = {
    "kernel": "is computed wrongly",
    "rounding": "rounds with a bias",
    "overflow": "overflows",
    "fusion": "are wrong when fused",
    "region": "went wrong somewhere inside",
    "precision": "is computed with less precision than declared",
}
_ARITHMETICS = {"tf32": "TF32 or float16 operands", "Winograd": "Winograd's algorithm"}
_FAILURES = {"refused": "refused the model", "crashed": "crashed", "hung": "hung"}
_UNTOUCHED = {
    "identical": "Without taps, the model gives the same outputs, bit for bit.",
    "rounding": "Without taps, the model's outputs differ by no more than rounding.",
    "differs": "Without taps, the model gives other outputs.",
}


def render(result: CheckResult, every_layer: bool = False) -> str:
    lines = [*heading(result), ""]
    if every_layer:
        lines += [*_layer_table(result.layers), ""]
    layers = {(layer.subgraph, layer.index): layer for layer in result.layers}
    shown = result.findings if every_layer else result.findings[:_MOST_FINDINGS]
    for finding in shown:
        title, rows = described(finding, [layers[finding.subgraph, i] for i in finding.layers], result)
        lines.append(click.style(title, fg="red", bold=True))
        lines += [*(f"  {label:<10} {plain(text)}" for label, text in rows.items() if text), ""]
    if len(shown) < len(result.findings):
        lines += [f"... and {len(result.findings) - len(shown)} more findings; --verbose shows all.", ""]
    lines += [verdict(result), *(f"  {line}" for line in remarks(result))]
    return "\n".join(lines)


def heading(result: CheckResult) -> Iterator[str]:
    cpu = f", {plain(result.device.cpu)}" if result.device and result.device.cpu else ""
    runtime = f" ({plain(result.runtime)}{cpu})" if result.runtime else ""
    samples = f", {count(result.samples, 'sample')}" if result.samples else ""
    seen = result.observed
    source = (
        f"as recorded in {plain(seen.path)} ({seen.format}, {count(seen.matched, 'tensor')})"
        if seen
        else f"on {result.backend}{runtime}"
    )
    yield f"{plain(result.model)} {source}{samples}"
    if result.device and (result.device.options or result.device.remote or result.device.was_asked):
        yield f"  {'on' if result.device.was_asked else 'run'} {plain(result.device.describe())}"
    yield from fed(result.inputs)


def _amount(value: float | None, unit: str) -> str:
    return number(value) + (f" step{'' if value == 1 else 's'}" if unit == "steps" and value is not None else "")


def cure(finding: Finding | SweepFinding) -> dict[str, str | None]:
    passes = ", ".join(finding.optimizers)
    return {"optimizer": passes or None, "workaround": finding.workaround, "in code": finding.workaround_code}


def described(finding: Finding, layers: list[LayerResult], result: CheckResult) -> tuple[str, dict[str, str | None]]:
    last = layers[-1]
    operators = short(" + ".join(layer.operator for layer in layers))
    rows = {
        "found": finding.summary,
        "cause": finding.cause,
        "pattern": finding.pattern,
        **cure(finding),
        "output": ", ".join(short(name) for name in last.tensors[:3]),
    }
    rows["options"] = short(", ".join(f"{name}={value}" for name, value in last.options.items()), 200)
    region = next((r for r in result.regions if (r.subgraph, r.layers) == (finding.subgraph, finding.layers)), None)
    measured = finding.kind != "overflow"
    if region:
        rows["error"] = f"{_amount(region.error, region.unit)} (rounding explains {number(region.could_hide)})"
    elif last.worst and measured:
        rows["own error"] = f"{_amount(last.own_error, last.unit)} (allowance {number(last.allowance)})"
    if last.worst and measured and finding.kind != "fusion":
        seen, exact = (
            each if isinstance(each, str) else f"{each:.7g}" for each in (last.worst.observed, last.worst.exact)
        )
        sample = f" in sample {last.worst.sample}" if result.samples > 1 else ""
        rows["worst"] = f"at {last.worst.position}{sample}: observed {seen}, exact {exact}"
        rows["drift"] = (last.drift is not None and _amount(last.drift, last.unit)) or None
    rows["ran on"] = ran_on(last)
    return f"{where(layers).capitalize()} ({operators}) {_TITLES[finding.kind]}", rows


def verdict(result: CheckResult) -> str:
    total = count(len(result.layers), "layer")
    if result.verdict == "ok":
        second = sum(layer.judged_by not in (None, "reference") for layer in result.layers)
        judge = f"exact arithmetic or, for {second}, of a second opinion" if second else "exact arithmetic"
        subject = "the 1 layer is" if len(result.layers) == 1 else f"all {total} are"
        return f"{click.style('OK', fg='green', bold=True)}: {subject} within rounding of {judge}."
    if result.verdict == "fault":
        faulty = [layer for layer in result.layers if layer.status == "fault"]
        return f"{click.style('FAULT', fg='red', bold=True)} in {len(faulty)} of {total}: {where(faulty)}."
    if result.failure:
        reason = f"{result.backend} {_FAILURES[result.failure.kind]}"
    elif result.device and result.device.was_idle:
        reason = f"no fault found, but {idle(result.device)}"
    elif unchecked := sum(layer.status == "unchecked" for layer in result.layers):
        reason = f"no fault found, but {unchecked} of {total} could not be judged"
    elif result.observed and result.observed.cut_off:
        reason = "no fault found, but the dump is cut off"
    elif result.observed and result.observed.doubts:
        reason = "no fault found, but the dump is in doubt"
    else:
        reason = "no fault found, but one could hide where layers were judged together"
    return f"{click.style('INCOMPLETE', fg='yellow', bold=True)}: {reason}."


def remarks(result: CheckResult) -> Iterator[str]:
    if result.failure:
        if result.findings:
            yield f"Then {result.backend} {_FAILURES[result.failure.kind]}:"
        yield from (short(line, 400) for line in result.failure.reason.splitlines())
        if not result.samples:
            return
    yield from _margins(result)
    yield from _arithmetics(result)
    if result.untouched:
        yield _UNTOUCHED[result.untouched]
    yield from sharing(result)
    yield from _coverage(result)
    yield from map(
        _doubt, [region for region in result.regions if not region.conclusive and region.status == "ok"][:_MOST_LINES]
    )
    if seen := result.observed:
        yield from (f"{plain(each)}." for each in seen.doubts[:_MOST_LINES])
        if seen.damaged:
            yield f"Damaged in the log, and left out: {names(seen.damaged)}."
        yield from (f"Assumed: {plain(each)}." for each in seen.assumed)
        if seen.unmatched:
            yield f"Not matched (see --map): {names(seen.unmatched)}."
        if seen.dump_next:
            yield f"Dump next: {names(seen.dump_next, 12)}."
            yield from _instrument_command(result, set(seen.dump_next))
    yield from map(plain, result.notes)


def _instrument_command(result: CheckResult, wanted: set[str]) -> Iterator[str]:
    """It keeps the tensors that this dump has, so that the next one loses nothing."""
    main = [layer for layer in result.layers if layer.subgraph == result.layers[0].subgraph]
    chosen = [layer.index for layer in main if layer.worst or not wanted.isdisjoint(layer.tensors)]
    model = Path(result.model)
    if model.exists():
        probe = (
            f"probe{'2' * (model.stem == 'probe')}{model.suffix if model.suffix in ('.onnx', '.circle') else '.tflite'}"
        )
        path = os.path.join(".", result.model) if result.model.startswith("-") else result.model
        layers = ranges(chosen, len(chosen)).replace(" ", "")
        yield f"  {plain(shell.joined(['layertap', 'instrument', path, '-o', probe, '--layers', layers]))}"


def _arithmetics(result: CheckResult) -> Iterator[str]:
    by_name = defaultdict(list)
    for layer in result.layers:
        if layer.arithmetic and layer.status != "fault":
            by_name[layer.arithmetic].append(layer)
    for name, layers in by_name.items():
        yield f"Computed with {_ARITHMETICS.get(name, name)}, and judged by that: {where(layers)}."


def _is_random(layer: LayerResult) -> bool:
    return (layer.note or "").startswith("random")


def closest(result: CheckResult) -> LayerResult | None:
    """Of the layers that passed, the one that used most of its allowance."""
    passed = [layer for layer in result.layers if layer.status == "ok" and layer.allowance and layer.own_error]
    passed = [layer for layer in passed if not _is_random(layer)]
    return max(passed, key=lambda layer: (layer.own_error or 0) / (layer.allowance or 1), default=None)


def _margins(result: CheckResult) -> Iterator[str]:
    if result.verdict == "ok" and (top := closest(result)):
        error = f"{_amount(top.own_error, top.unit)} of {number(top.allowance)} allowed"
        yield f"Closest to its allowance: {where([top])} ({short(top.operator)}), {error}."
    drifting = [layer for layer in result.layers if layer.unit == "steps" and (layer.drift or 0) > 1]
    if drifting and result.verdict == "ok":
        top = max(drifting, key=lambda layer: layer.drift or 0)
        yield f"Rounding adds up to a drift of {_amount(top.drift, top.unit)} at {where([top])}, which is no fault."


def _coverage(result: CheckResult) -> Iterator[str]:
    groups = defaultdict(list)
    for layer in result.layers:
        if layer.status == "unchecked":
            groups[f"Unchecked, as {short(layer.note or '', 200)}"].append(layer)
        elif layer.status == "unobserved" and "could not be observed" in (layer.note or ""):
            groups["Could not be observed, as only its tap is wrong: later layers read the right values"].append(layer)
        elif layer.status == "unobserved":
            groups["Judged only by what later layers gave"].append(layer)
        elif layer.note in (MISPRINTED, MISPRINTED_INPUT):
            groups[f"Right, though {layer.note.partition(':')[0]}"].append(layer)
        elif layer.judged_by != "reference":
            groups[f"Compared with {layer.judged_by} as a second opinion, not with exact arithmetic"].append(layer)
        elif _is_random(layer):
            groups["Random, and judged by distribution"].append(layer)
        elif layer.hardly_tested and layer.status == "ok":
            groups["Hardly tested, as the output was constant or saturated for this input"].append(layer)
    yield from (f"{text}: {where(layers)}." for text, layers in list(groups.items())[: 2 * _MOST_LINES])


def _doubt(region: Region) -> str:
    return f"Layers {ranges(region.layers)} could hide a fault of up to {_amount(region.could_hide, region.unit)}."


def _layer_table(layers: Sequence[LayerResult]) -> list[str]:
    rows = [
        [
            f"{layer.subgraph}:{layer.index}" if layer.subgraph else str(layer.index),
            short(layer.operator, 28),
            layer.status,
            *map(number, (layer.own_error, layer.allowance, layer.drift)),
            layer.unit if layer.own_error is not None else "",
            short(layer.tensors[0], 36) if layer.tensors else "",
        ]
        for layer in layers
    ]
    return table(
        ["layer", "operator", "status", "own error", "allowance", "drift", "unit", "output"], rows, (0, 3, 4, 5)
    )
