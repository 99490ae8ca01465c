"""The result of `fix`."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator

import click

from layertap.report.text import count, fed, next_lines, plain, short, table, tensor_name
from layertap.results.fix import Change, Figures, FixResult

_MOST_CHANGES = 20
_LABELS = {"fixed": ("FIXED", "green"), "improved": ("IMPROVED", "yellow"), "unchanged": ("NOTHING WRITTEN", "yellow")}


def render(result: FixResult, every_change: bool) -> str:
    against = f" against {plain(result.twin)}" if result.twin else ""
    lines = [
        f"{plain(result.model)} {'on ' + result.backend if result.proved else 'as its dump shows it'}{against}",
        *fed(result.inputs),
        "",
    ]
    if result.interface_changes:
        lines.append(click.style("Programs that use this model must change with it:", bold=True))
        lines += [*(f"  {plain(each)}" for each in result.interface_changes), ""]
    if result.changes:
        lines += [*_changes(result.changes, every_change), ""]
    if result.before or result.after:
        lines += [*_figures(result), _samples(result), ""]
    label, colour = _LABELS[result.verdict] if result.proved or not result.output else ("UNPROVEN", "yellow")
    lines.append(
        click.style(label, fg=colour, bold=True)
        + (f": {plain(result.output)} {_outcome(result)}." if result.output else ".")
    )
    for remark in filter(None, (result.reason, *result.notes)):
        lines += textwrap.wrap(plain(remark), 110, initial_indent="  ", subsequent_indent="    ")
    return "\n".join([*lines, *next_lines(result.next_step)])


def _outcome(result: FixResult) -> str:
    if result.target_db is not None:
        return f"{'meets' if result.meets_target else 'is better, but misses'} the target of {result.target_db:g} dB"
    if not result.proved:
        return "means the same as the given model, but has not run on the device. Dump it there, and check that"
    if result.meets_target:
        return f"has no wrong layer on {result.backend}"
    return f"has {count(result.faults_after or 0, 'finding')} on {result.backend}, of {result.faults_before} before"


def _changes(changes: list[Change], every_change: bool) -> Iterator[str]:
    amounts = Counter(each.kind for each in changes)
    kinds = ", ".join(f"{amount} {kind}" for kind, amount in amounts.items())
    yield count(len(changes), "change") + (":" if set(amounts) == {"rewrite"} else f": {kinds}.")
    for change in changes if every_change else changes[:_MOST_CHANGES]:
        where = f"layer {change.layers[0]} {plain(change.operators[0])}" if change.layers else "the input"
        others = f" and {len(change.tensors) - 1} more" if len(change.tensors) > 1 else ""
        yield f"  {where} ({tensor_name(change.tensors[0])}){others}: {plain(change.description)}"
        yield from [f"    cause: {short(change.cause or '', 160)}"] * bool(change.cause)
    if len(changes) > _MOST_CHANGES and not every_change:
        yield f"  ... and {len(changes) - _MOST_CHANGES} more; --verbose shows all."


def _figures(result: FixResult) -> list[str]:
    models = {name: each for name, each in (("before", result.before), ("after", result.after)) if each}
    rows: list[list[str]] = []

    def add(title: str, value: Callable[[Figures], float | None], shown: Callable[[float], str]) -> None:
        values = [value(each) for each in models.values()]
        if any(each is not None for each in values):
            rows.append([title, *("-" if each is None else shown(each) for each in values)])

    for position, output in enumerate(next(iter(models.values())).outputs):
        losses = [each.outputs[position] for each in models.values()]
        rows.append([f"SQNR of {short(output.name, 40)}", *(_decibels(each.sqnr_db) for each in losses)])
        if any(each.worst_part for each in losses):
            rows.append(["  its worst channel or slice", *(_decibels(each.worst_part_db) for each in losses)])
    twins = "" if result.float_accuracy is None else f" (float: {result.float_accuracy:.1%})"
    add(f"accuracy{twins}", lambda each: each.accuracy, "{:.1%}".format)
    add("same class as the float model", lambda each: each.top1_agreement, "{:.1%}".format)
    add("bytes", lambda each: each.bytes, "{:,}".format)
    add("integer kernels", lambda each: each.integer_kernels, str)
    add("one inference", lambda each: each.seconds, lambda seconds: f"{1000 * seconds:.3g} ms")
    return table(["", *models], rows, (1, 2))


def _decibels(value: float | None) -> str:
    return "-" if value is None else "exact" if value > 120 else f"{value:.1f} dB"


def _samples(result: FixResult) -> str:
    proved = count(result.proved_samples, "sample")
    if result.target_db is None:
        return f"Checked on {proved}. The SQNR is against an exact run of the given model."
    if result.held_out:
        return f"Measured on {proved} that the search did not see. It used {result.searched_samples} others."
    return f"Measured on the {proved} of the search, as there are too few to split. Other data may do worse."
