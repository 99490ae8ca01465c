"""The result of `compare`."""

import click

from layertap.analysis.compare import CompareResult, Row
from layertap.report.text import count, names, number, plain, short, table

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
    total, rounding = count(len(rows), "tensor"), sum(row.status == "rounding" for row in rows)
    if first < len(rows):
        why = (
            f": {rows[first].note}"
            if rows[first].note
            else ". Rounding alone can do that: --model tells it from a fault"
        )
        verdict = f"{click.style('DIVERGED', fg='red', bold=True)} first at {short(rows[first].name)}{plain(why)}."
    else:
        label = (
            click.style("INCOMPLETE", fg="yellow", bold=True)
            if result.cut_off
            else click.style("OK", fg="green", bold=True)
        )
        verdict = f"{label}: " + (
            f"{rounding} of {total} differ, all by ordinary rounding." if rounding else f"{total} agree."
        )
    lines += [
        "",
        verdict,
        *(f"  Only in {side.upper()}: {names(found)}." for side, found in result.unmatched.items() if found),
    ]
    return "\n".join(lines + [f"  {plain(note)}" for note in result.notes])
