"""Labels in a table that has a row for each file, in any order."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from layertap.base import textfiles
from layertap.base.errors import InputError
from layertap.graph import Array


def _cells(line: str) -> list[str]:
    separator = next((each for each in "\t;|," if each in line), None)
    # With only spaces, as in ImageNet's lists, the label is the last word.
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if separator else line.rsplit(None, 1)
    return [cell.strip() for cell in cells]


def _endings(path: str) -> list[str]:
    """The ways to name a file, from its whole path down to its name alone."""
    parts = PurePosixPath(path.replace("\\", "/")).parts
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+([.,]0*|([.,]\d*)?[eE][-+]?\d+)?", cell))


def labels_by_name(path: Path, sources: Sequence[str], classes: int) -> Array | None:
    """For the samples from these files. None if the table names none of them."""
    lines = [line for line in textfiles.lines(path) if 0 < len(line.strip()) < csv.field_size_limit()]
    rows = [cells for cells in map(_cells, lines) if len(cells) > 1]
    places: dict[str, list[tuple[int, int]]] = {}
    for number, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            for ending in () if _is_number(cell) else _endings(cell):
                places.setdefault(ending, []).append((number, column))
    names = ([*_endings(source), Path(source).stem] for source in sources)
    found = [next((places[name] for name in own if name in places), []) for own in names]
    if not any(found):
        return None
    for source in (source for source, own in zip(sources, found, strict=True) if not own):
        raise InputError(f"{path} has no row for {source}. Add one, or leave that file out.")
    column = _label_column(path, rows, found[0][0])
    given = [{"".join(rows[number][column : column + 1]) for number, _ in own} for own in found]
    for source, own in zip(sources, given, strict=True):
        if len(own) > 1 or "" in own:
            raise InputError(f"{path} gives {source} no label, or more than one. Give it exactly one.")
    labels = [min(own) for own in given]
    if all(map(_is_number, labels)):
        return np.array([float(label.replace(",", ".")) for label in labels])
    if len(words := {label for label in labels if not _is_number(label)}) == 1 and any(map(_is_number, labels)):
        raise InputError(f"{path} has the label {min(words)!r} among numbers. Give each class as its number.")
    # The first row may be a header, which holds no class.
    known = sorted({*labels, *(cells[column] for cells in rows[1:] if len(cells) > column)})
    if len(known) != classes:
        raise InputError(
            f"{path} has {len(known)} names of classes and the model has {classes}, so their order is unknown. "
            "Give each class as its number."
        )
    return np.array([known.index(label) for label in labels])


def _label_column(path: Path, rows: Sequence[Sequence[str]], name_at: tuple[int, int]) -> int:
    others = [column for column in range(len(rows[name_at[0]])) if column != name_at[1]]
    titled = [at for at, title in enumerate(rows[0]) if re.fullmatch(r"(?i)(label|class|target)s?([_ ]?id)?", title)]
    for columns in (others, titled):
        if len(columns) == 1:
            return columns[0]
    raise InputError(f'{path} has several columns that could hold the labels. Call the right one "label".')
