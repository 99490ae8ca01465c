"""Numbers in text: CSV and its relatives, and plain lists."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layertap.base import limits, textfiles
from layertap.base.errors import InputError
from layertap.graph import Array

_BRACKETS = str.maketrans(dict.fromkeys("[]{}()\"':", " "))
# Spreadsheets write a negative number so.
_ONE_IN_PARENTHESES = re.compile(r"""(?:^|[,;|\t])[ "]*(\(\d*\.?\d+\))(?=[ "]*(?:$|[,;|\t]))""")
# A spreadsheet's #DIV/0! or #N/A starts no comment.
_COMMENT = re.compile(r"\s*(?://|#(?![A-Z/0]+[!?]|N/A))")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")

_OTHER_SEPARATORS = re.compile(r"[;|\t]")


class _Row(NamedTuple):
    line: int
    cells: list[str]


def _number(cell: str) -> float | None:
    try:
        return None if "_" in cell else float(int(cell, 16) if cell[:2].lower() == "0x" else cell)
    except ValueError:
        return None


def _not_a_number(path: Path, row: _Row) -> InputError:
    cell = next(cell for cell in row.cells if _number(cell) is None)
    shown = repr(cell) if cell else "an empty cell"
    return InputError(f"{path}, line {row.line}: {shown} is not a number. Mend or remove it.")


def read_table(path: Path) -> tuple[Array, str]:
    """The numbers, as a table if all rows are equally long, and a word on what was skipped."""
    rows = _rows(_lines(path))
    start = next((i for i, row in enumerate(rows) if None not in map(_number, row.cells)), None)
    if start is None:
        raise InputError(f"{path} has no row of numbers alone. Give numbers separated by commas, semicolons or spaces.")
    header, body = rows[:start], rows[start:]
    for row in header:
        if _is_damaged_data(row.cells, width=len(body[0].cells)):
            raise _not_a_number(path, row)
    table = [[_number(cell) for cell in row.cells] for row in body]
    for row, numbers in zip(body, table, strict=True):
        if None in numbers:
            raise _not_a_number(path, row)
    skipped = "header skipped" if header else ""
    if len({len(numbers) for numbers in table}) > 1:
        return np.array([number for numbers in table for number in numbers], np.float64), skipped
    values = np.array(table, np.float64)
    height, width = values.shape
    # pandas numbers its columns, and with an empty corner its rows too.
    if header and not header[-1].cells[0] and width and np.array_equal(values[:, 0], np.arange(height)):
        return values[:, 1:], "header and index column skipped"
    if not header and height > 1 and width > 2 and np.array_equal(values[0], np.arange(width)):
        return values[1:], "row of column numbers skipped"
    return values, skipped


def _lines(path: Path) -> dict[int, str]:
    """The lines that are neither empty nor comments, by their numbers."""
    lines = {}
    for number, line in enumerate(map(textfiles.without_prefix, textfiles.lines(path)), 1):
        if not line.strip(' ,;\t|"[]{}') or _COMMENT.match(line):
            continue
        if found := _ONE_IN_PARENTHESES.search(line):
            raise InputError(
                f"{path}, line {number}: {found[1]} may or may not be negative. Write it without parentheses."
            )
        lines[number] = line
    return lines


def _rows(lines: dict[int, str]) -> list[_Row]:
    # With another separator between the cells, a comma inside one is a decimal comma.
    decimal_commas = any(map(_has_decimal_comma, lines.values()))
    separator = ";" if decimal_commas else ","
    # Values with only spaces between them are one field, however many they are.
    usual_limit = csv.field_size_limit(limits.LINE_CHARACTERS)
    try:
        rows = [_Row(number, _cells(line, separator)) for number, line in lines.items()]
    finally:
        csv.field_size_limit(usual_limit)
    # Empty columns on the left are a spreadsheet's margin.
    margin = min((next((i for i, cell in enumerate(row.cells) if cell), 0) for row in rows), default=0)
    return [_Row(row.line, row.cells[margin:]) for row in rows if row.cells]


def _has_decimal_comma(line: str) -> bool:
    parts = _OTHER_SEPARATORS.split(line)
    return len(parts) > 1 and any(_DECIMAL_COMMA.fullmatch(part.strip(' "')) for part in parts)


def _cells(line: str, separator: str) -> list[str]:
    """A line is split alone, so that a stray quote in a title can't swallow the rows after it."""
    (fields,) = csv.reader([_OTHER_SEPARATORS.sub(separator, line)], delimiter=separator, skipinitialspace=True)
    cells = []
    for field in fields:
        if "," in field and (separator != "," or _DECIMAL_COMMA.fullmatch(field)):
            field = field.replace(",", ".")
        # A field may hold a whole list: in quotes, in brackets, after a name, or with spaces between its values.
        for part in field.translate(_BRACKETS).split(separator):
            cells += part.split() or [""]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_damaged_data(cells: list[str], width: int) -> bool:
    """Whether a row above the first one of numbers alone is too much like it to be a title or a header."""
    numbers = [number for number in map(_number, cells) if number is not None]
    like_data = 1 < width <= len(numbers) + 1 and 2 * len(numbers) >= len(cells) >= width
    column_numbers = not cells[0] and numbers == list(range(len(numbers)))
    return like_data and not column_numbers
