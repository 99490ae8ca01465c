"""Numbers in text: CSV and its relatives, and plain lists."""

import re
from pathlib import Path

import numpy as np

from layertap.base import textfiles
from layertap.base.errors import InputError
from layertap.graph import Array

_BRACKETS = str.maketrans(dict.fromkeys("[]{}()\"'", " "))
# Spreadsheets write a negative number so.
_ONE_IN_PARENTHESES = re.compile(r"""(?:^|[,;|\t])[ "]*(\(\d*\.?\d+\))(?=[ "]*(?:$|[,;|\t]))""")
# A spreadsheet's #DIV/0! or #N/A starts no comment.
_COMMENT = re.compile(r"\s*(?://|#(?![A-Z/0]+[!?]|N/A))")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")


def _cells(line: str, decimal_comma: bool) -> list[str]:
    line = re.sub(r'"([-+]?\d+),(\d+(?:[eE][-+]?\d+)?)"', r"\1.\2", line)
    line = (line.replace(",", ".") if decimal_comma else line).translate(_BRACKETS)
    cells = [cell.strip() for cell in re.split(r"[,;|\t]", line.strip(" "))]
    while cells and not cells[-1]:
        cells.pop()
    return [word for cell in cells for word in cell.replace(":", " ").split() or [""]]


def _number(cell: str) -> float | None:
    try:
        return None if "_" in cell else float(int(cell, 16) if cell[:2].lower() == "0x" else cell)
    except ValueError:
        return None


def _not_a_number(path: Path, line: int, cell: str) -> InputError:
    shown = repr(cell) if cell else "an empty cell"
    return InputError(f"{path}, line {line}: {shown} is not a number. Mend or remove it.")


def read_table(path: Path) -> tuple[Array, str]:
    """The numbers, as a table if all rows are equally long, and a word on what was skipped."""
    numbered = [(n, textfiles.without_prefix(line)) for n, line in enumerate(textfiles.lines(path), 1)]
    numbered = [(n, line) for n, line in numbered if line.strip(' ,;\t|"[]{}') and not _COMMENT.match(line)]
    for n, line in numbered:
        if found := _ONE_IN_PARENTHESES.search(line):
            raise InputError(f"{path}, line {n}: {found[1]} may or may not be negative. Write it without parentheses.")
    # With another separator between the cells, a comma inside one is a decimal comma.
    split = [re.split(r"[;\t|]", line) for _, line in numbered]
    decimal_comma = any(
        len(cells) > 1 and any(_DECIMAL_COMMA.fullmatch(cell.strip(' "')) for cell in cells) for cells in split
    )
    rows = [(n, _cells(line, decimal_comma)) for n, line in numbered]
    # Empty columns on the left are a spreadsheet's margin.
    margin = min((next((i for i, cell in enumerate(cells) if cell), 0) for _, cells in rows), default=0)
    rows = [(n, cells[margin:]) for n, cells in rows]
    start = next((i for i, (_, cells) in enumerate(rows) if None not in map(_number, cells)), len(rows))
    if start == len(rows):
        raise InputError(f"{path} has no row of numbers alone. Give numbers separated by commas, semicolons or spaces.")
    for n, cells in rows[:start]:
        numbers, width = [value for value in map(_number, cells) if value is not None], len(rows[start][1])
        like_data = 1 < width <= len(numbers) + 1 and 2 * len(numbers) >= len(cells) >= width
        column_numbers = not cells[0] and numbers == list(range(len(numbers)))
        if like_data and not column_numbers:
            raise _not_a_number(path, n, next(cell for cell in cells if _number(cell) is None))
    table = []
    for n, cells in rows[start:]:
        table.append([_number(cell) for cell in cells])
        if None in table[-1]:
            raise _not_a_number(path, n, cells[table[-1].index(None)])
    if len({len(row) for row in table}) > 1:
        return np.array([value for row in table for value in row], np.float64), "header skipped" * bool(start)
    values = np.array(table, np.float64)
    # pandas numbers its columns, and with an empty corner its rows too.
    if start and not rows[start - 1][1][0] and np.array_equal(values[:, 0], np.arange(len(values))):
        return values[:, 1:], "header and index column skipped"
    if not start and len(values) > 1 and values.shape[1] > 2 and np.array_equal(values[0], np.arange(values.shape[1])):
        return values[1:], "row of column numbers skipped"
    return values, "header skipped" * bool(start)
