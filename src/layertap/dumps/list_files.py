"""Files that list other files, such as Qualcomm's input_list.txt."""

import os
from pathlib import Path

from layertap.base import textfiles

_DEEPEST = 32


def listed_files(listing: Path) -> list[list[tuple[str | None, Path]]]:
    """The files on each line, with their names if they have any: a line is paths, or several `name:=path`."""
    rows: list[list[tuple[str | None, Path]]] = []
    for line in map(str.strip, textfiles.lines(listing)):
        if not line or line[0] in "#%":
            continue
        if ":=" in line:
            pairs = [word.partition(":=") for word in line.split()]
            rows.append([(name, _locate(path, listing.parent)) for name, _, path in pairs])
        elif os.path.isfile(whole := _locate(line, listing.parent)):
            rows.append([(None, whole)])
        else:
            rows.append([(None, _locate(word, listing.parent)) for word in line.split()])
    return rows


def _locate(text: str, folder: Path) -> Path:
    """A path may be a device's, so ever shorter ends of it are looked for in the list's folder."""
    given = Path(text.strip().strip('"').replace("\\", "/"))
    ends = [folder.joinpath(*given.parts[start:]) for start in range(1, len(given.parts))[-_DEEPEST:]]
    return next(filter(os.path.isfile, [folder / given, given, *ends]), folder / given)
