"""The result of `sweep`."""

from collections import Counter
from collections.abc import Iterator, Sequence

import click

from layertap.base.wording import ranges
from layertap.report.terminal.check import cure
from layertap.report.text import count, plain, short, table
from layertap.results.sweep import Cell, SweepFinding, SweepResult

#: The table's columns, in their order. Any other type comes after these.
_TYPES = "float32 float16 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool qdq-int8 qdq-uint8 hybrid"
CHAINS = "chains"
_RANK = ("wrong", "crashed", "right", "unsupported", "untried")
_SIGNS = {"right": "ok", "wrong": "WRONG", "crashed": "CRASH", "unsupported": "-", "untried": "?"}
_KINDS = {
    "kernel": "wrong",
    "fusion": "wrong when fused",
    "region": "wrong somewhere inside",
    "rounding": "biased rounding",
    "precision": "too imprecise",
}


def render(result: SweepResult, verbose: bool = False) -> str:
    lines = [*heading(result), ""]
    for finding in (*result.findings, *result.crashes):
        title, rows = described(finding)
        lines.append(
            click.style(
                plain(title), fg=None if finding.known else "yellow" if finding in result.crashes else "red", bold=True
            )
        )
        if verbose or not finding.known:
            lines += [*(f"  {label:<10} {short(text, 240)}" for label, text in rows.items() if text), ""]
    lines += [""] * (lines[-1] != "")
    for format in dict.fromkeys(cell.format for cell in result.table):
        lines += _table([cell for cell in result.table if cell.format == format], verbose)
    return "\n".join([*lines, *map(plain, remarks(result)), verdict(result)])


def heading(result: SweepResult) -> Iterator[str]:
    device = result.device
    runtime = ", ".join(filter(None, [result.runtime, device.cpu if device else None]))
    subject = f"The layers of {plain(result.like)} on" if result.like else "Sweep of"
    effort = f"{count(result.tried, 'probe')} in {result.seconds:.0f} s, seed {result.seed}"
    yield f"{subject} {result.backend} ({plain(runtime)}): {effort}"
    if device and device.describe():
        yield f"  {'on' if device.was_asked else 'run'} {plain(device.describe())}"


def described(finding: SweepFinding) -> tuple[str, dict[str, str | None]]:
    operators = (" + " if finding.is_chain else ", ").join(finding.operators)
    rows = {
        "when": finding.condition,
        "cause": finding.cause,
        "pattern": finding.pattern,
        **cure(finding),
        "layers": ranges(finding.layers) if finding.layers else None,
        "smallest": finding.smallest,
        "found": " ".join(finding.summary.split()),
        "seen in": count(finding.probes, "probe"),
        "folder": finding.folder or (finding.no_folder and f"none: {finding.no_folder}"),
    }
    return f"{operators}: {_KINDS.get(finding.kind, finding.kind)}{' (known)' * finding.known}", rows


def grid(cells: Sequence[Cell]) -> tuple[list[str], dict[str, dict[str, Cell]]]:
    """The columns, and for each operator its cell by column. Of its chains, the worst stands for all."""
    rows: dict[str, dict[str, Cell]] = {}
    for cell in sorted(cells, key=lambda each: (each.operator, _RANK.index(each.status))):
        column = CHAINS if cell.chained else "hybrid" if cell.type.startswith("hybrid") else cell.type
        rows.setdefault(cell.operator, {}).setdefault(column, cell)
    present = {column for row in rows.values() for column in row}
    order = [*_TYPES.split(), *sorted(present - {*_TYPES.split(), CHAINS}), CHAINS]
    return [column for column in order if column in present], rows


def is_about(finding: SweepFinding, cell: Cell) -> bool:
    if cell.status not in ("wrong", "crashed") or cell.format != finding.format:
        return False
    if cell.chained:
        return finding.is_chain and not set(cell.operator.split(" + ")).isdisjoint(finding.operators)
    return cell.operator in finding.operators and cell.type in finding.types


def counted(cell: Cell) -> str:
    numbers = {name: getattr(cell, name) for name in ("right", "wrong", "crashed", "unchecked", "unsupported")}
    text = ", ".join(f"{number:,} {name}" for name, number in numbers.items() if number) or "no probe"
    return f"{text}: {short(' '.join(cell.reason.split()), 200)}" if cell.reason else text


def _table(cells: Sequence[Cell], verbose: bool) -> list[str]:
    """A long one shows only the operators that have trouble."""
    columns, rows = grid(cells)
    if len(rows) > 30 and not verbose:
        columns, rows = grid(
            [cell for cell in cells if any(each.status in _RANK[:2] for each in rows[cell.operator].values())]
        )
    if not rows:
        return []
    header = [
        cells[0].format,
        *(each.replace("float", "f").replace("uint", "u").replace("int", "i") for each in columns),
    ]
    body = [
        [
            short(name.removeprefix("com.microsoft"), 30),
            *(_SIGNS[row[each].status] if each in row else "" for each in columns),
        ]
        for name, row in rows.items()
    ]
    return [*table(header, body), ""]


def remarks(result: SweepResult, for_terminal: bool = True) -> Iterator[str]:
    statuses = Counter[str](cell.status for cell in result.table)
    signs = {status: f" ({sign})" if for_terminal and len(sign) == 1 else "" for status, sign in _SIGNS.items()}
    parts = [f"{statuses[status]:,} {status}{signs[status]}" for status in _SIGNS if statuses[status]]
    hint = " -v lists every operator." if for_terminal and len({cell.operator for cell in result.table}) > 30 else ""
    yield f"Operators by type: {', '.join(parts)}.{hint}"
    if result.arithmetics:
        yield f"The runtime also computes with {', '.join(result.arithmetics)}, and such layers were judged by that."
    if result.unjudged_layers:
        yield f"No probe was judged for these layers: {ranges(result.unjudged_layers)}."
    if not statuses["right"] and (reason := next((cell.reason for cell in result.table if cell.reason), None)):
        yield f"The first probe that was not judged: {short(' '.join(reason.split()), 300)}"
    yield from result.notes


def verdict(result: SweepResult) -> str:
    new, known = (sum(each.known == wanted for each in result.findings) for wanted in (False, True))
    crashes = sum(not each.known for each in result.crashes)
    early = " It was interrupted." if result.interrupted else ""
    if result.failure:
        early = f" It ended early: {plain(result.failure.reason)}"
    besides = f", besides {known} known" if known else ""
    if new:
        also = f", and {count(crashes, 'way')} to crash or hang" if crashes else ""
        faults = count(new, "new fault" if known else "fault")
        return f"{click.style('FAULT', fg='red', bold=True)}: {faults}{besides}{also}.{early}"
    nothing = f"no {'new ' * bool(known)}fault in {count(result.tried, 'probe')}{besides}"
    if result.verdict == "ok":
        return f"{click.style('OK', fg='green', bold=True)}: {nothing}."
    statuses = {cell.status for cell in result.table}
    if crashes:
        nothing += f", but {count(crashes, 'way')} to crash or hang"
    elif not statuses & {"right", "wrong"}:
        nothing += ", but none could be judged"
    elif result.unjudged_layers:
        nothing += f", but {count(len(result.unjudged_layers), 'layer')} could not be judged"
    elif not early:
        nothing += ", but some operators are untried. Give it more --seconds"
    return f"{click.style('INCOMPLETE', fg='yellow', bold=True)}: {nothing}.{early}"
