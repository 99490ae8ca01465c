"""The table of what works."""

from collections import Counter
from collections.abc import Sequence

from layertap.results.sweep import Cell, CellStatus, SweepFinding
from layertap.sweeping.bench import Status
from layertap.sweeping.ledger import Account, Ledger


def table(ledger: Ledger, findings: Sequence[SweepFinding]) -> list[Cell]:
    by_cell: dict[tuple[str, str, bool, str], list[Account]] = {}
    for account in ledger.accounts.values():
        made = account.generator
        by_cell.setdefault((made.format, made.operator, made.chained, made.type), []).append(account)
    # A fault may have shown for a type only while a probe was varied, or inside a chain.
    faulty = {(name, kind) for each in findings if not each.is_chain for name in each.operators for kind in each.types}
    cells = []
    for (format, operator, chained, kind), accounts in sorted(by_cell.items()):
        counts = sum((account.counts for account in accounts), Counter[Status]())
        reasons = [
            account.reasons[status]
            for status in ("unsupported", "unchecked")
            for account in accounts
            if status in account.reasons
        ]
        status = "wrong" if not chained and (operator, kind) in faulty else _status(counts)
        crashed = counts["crashed"] + counts["hung"]
        numbers = counts["right"], counts["wrong"], counts["unchecked"], counts["unsupported"], crashed
        cells.append(Cell(format, operator, kind, chained, status, *numbers, next(iter(reasons), None)))
    return cells


def _status(counts: Counter[Status]) -> CellStatus:
    if counts["wrong"]:
        return "wrong"
    if counts["crashed"] or counts["hung"]:
        return "crashed"
    return "right" if counts["right"] else "unsupported" if counts["unsupported"] else "untried"
