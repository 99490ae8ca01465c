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
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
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
    rows = _rows(_lines(path), path)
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


def _rows(lines: dict[int, str], path: Path) -> list[_Row]:
    # With another separator between the cells, a comma inside one is a decimal comma.
    decimal_commas = any(map(_has_decimal_comma, lines.values()))
    separator = ";" if decimal_commas else ","
    # Values with only spaces between them are one field, however many they are.
    usual_limit = csv.field_size_limit(limits.LINE_CHARACTERS)
    try:
        fields = {number: _fields(line, separator) for number, line in lines.items()}
    finally:
        csv.field_size_limit(usual_limit)
    _refuse_thousands(fields, path)
    rows = [_Row(number, _cells(own, separator)) for number, own in fields.items()]
    # Empty columns on the left are a spreadsheet's margin.
    margin = min((next((i for i, cell in enumerate(row.cells) if cell), 0) for row in rows), default=0)
    return [_Row(row.line, row.cells[margin:]) for row in rows if row.cells]


def _has_decimal_comma(line: str) -> bool:
    parts = _OTHER_SEPARATORS.split(line)
    return len(parts) > 1 and any(_DECIMAL_COMMA.fullmatch(part.strip(' "')) for part in parts)


def _fields(line: str, separator: str) -> list[str]:
    """A line is split alone, so that a stray quote in a title can't swallow the rows after it."""
    return next(csv.reader([_OTHER_SEPARATORS.sub(separator, line)], delimiter=separator, skipinitialspace=True))


def _refuse_thousands(fields: dict[int, list[str]], path: Path) -> None:
    """One comma that can't stand before thousands, as in 0,5 or 1,25, shows what all the others are."""
    commas = [(line, each.strip()) for line, own in fields.items() for each in own if re.search(r"\d,\d", each)]
    if commas and all(_THOUSANDS.fullmatch(field) for _, field in commas):
        raise InputError(
            f"{path}, line {commas[0][0]}: the comma in {commas[0][1]!r} may stand before thousands or before "
            "decimals. Write the numbers with a decimal point, and nothing between thousands."
        )


def _cells(fields: list[str], separator: str) -> list[str]:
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
    has_no_word = len(numbers) == sum(map(bool, cells))
    return (like_data or has_no_word) and not column_numbers
