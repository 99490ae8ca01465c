"""The result of `compare`."""

import click

from layertap.report.text import count, names, number, plain, short, table
from layertap.results.compare import CompareResult, Row

_MOST_ROWS = 25


def _cells(row: Row) -> list[str]:
    cosine = "-" if row.cosine is None else f"{row.cosine:.6f}"
    return [
        row.status,
        number(row.max_difference),
        number(row.mean_difference),
        row.unit,
        number(row.sqnr_db),
        cosine,
        short(row.name, 44),
    ]


def render(result: CompareResult, every_tensor: bool) -> str:
    rows = result.tensors
    first = next((i for i, row in enumerate(rows) if row.status == "diverged"), len(rows))
    start = 0 if every_tensor else max(0, min(first - 3, len(rows) - _MOST_ROWS))
    shown = rows if every_tensor else rows[start : start + _MOST_ROWS]
    lines = [f"A: {plain(result.a)}", f"B: {plain(result.b)}", ""]
    lines += table(["", "largest", "mean", "unit", "SQNR dB", "cosine", "tensor"], map(_cells, shown), (1, 2, 4, 5))
    lines += [f"... and {len(rows) - len(shown)} more; --verbose shows all."] * (len(shown) < len(rows))
    return "\n".join([*lines, "", verdict(result), *(f"  {line}" for line in remarks(result))])


def verdict(result: CompareResult) -> str:
    rows = result.tensors
    if first := next((row for row in rows if row.status == "diverged"), None):
        why = f": {first.note}" if first.note else ". Rounding alone can do that: --model tells it from a fault"
        return f"{click.style('DIVERGED', fg='red', bold=True)} first at {short(first.name)}{plain(why)}."
    total, rounding = count(len(rows), "tensor"), sum(row.status == "rounding" for row in rows)
    label = click.style("INCOMPLETE", "yellow", bold=True) if result.cut_off else click.style("OK", "green", bold=True)
    return f"{label}: " + (
        f"{rounding} of {total} differ, all by ordinary rounding." if rounding else f"{total} agree."
    )


def remarks(result: CompareResult) -> list[str]:
    alone = [f"Only in {side.upper()}: {names(found)}." for side, found in result.unmatched.items() if found]
    first = next((row for row in result.tensors if row.max_difference), None)
    if first and first.status != "diverged":
        how = "by ordinary rounding" if first.status == "rounding" else "within the tolerance"
        alone.insert(0, f"The first difference is at {short(first.name)}, {how}.")
    return [*alone, *map(plain, result.notes)]
