"""What the page of a sweep shows. It has no graph, so it needs no script."""

from typing import Any

import click

from layertap.report.terminal import sweep as terminal
from layertap.results.sweep import Cell, SweepFinding, SweepResult

#: The class that gives each status its colour and sign.
_LOOKS = {"right": "ok", "wrong": "fault", "crashed": "incomplete", "unsupported": "unobserved", "untried": "unchecked"}


def contents(result: SweepResult) -> dict[str, Any]:
    found = [*result.findings, *result.crashes]
    tables = []
    for format in dict.fromkeys(cell.format for cell in result.table):
        columns, rows = terminal.grid([cell for cell in result.table if cell.format == format])
        shown = {
            name: [_cell(row[each], found) if each in row else None for each in columns] for name, row in rows.items()
        }
        # The operators with trouble come first.
        order = sorted(
            rows, key=lambda name: all(cell.status not in ("wrong", "crashed") for cell in rows[name].values())
        )
        tables.append({"format": format, "columns": columns, "rows": [(name, shown[name]) for name in order]})
    return {
        "verdict": result.verdict,
        "headline": click.unstyle(terminal.verdict(result)),
        "heading": [*terminal.heading(result)],
        "findings": [(*terminal.described(each), each) for each in found],
        "remarks": [*terminal.remarks(result, for_terminal=False)],
        "tables": tables,
    }


def _cell(cell: Cell, found: list[SweepFinding]) -> dict[str, Any]:
    numbers = [number for number, each in enumerate(found, 1) if terminal.is_about(each, cell)]
    return {"status": cell.status, "look": _LOOKS[cell.status], "title": terminal.counted(cell), "findings": numbers}
