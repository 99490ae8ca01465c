"""Opening a dump: a file in any format of the catalogue, or a folder of such files."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from layertap.base.errors import InputError
from layertap.base.files import PathLike, folder_files, natural_order
from layertap.dumps.dump_file import NUMBERED, DumpFile, Sizes
from layertap.dumps.dump_format import DumpFormat
from layertap.dumps.formats import raw, readable_formats
from layertap.dumps.list_files import listed_files
from layertap.dumps.recording import Item, Recording

_PICKLE = re.compile(rb"\x80(?:[\x04\x05]\x95|[\x02\x03][c}\]])")
_RESULT_FOLDER = re.compile(r"(?i)(?:result|sample|run)_?(\d+)")
# What runtimes leave beside their tensors.
_BYSTANDER = re.compile(
    r"(?i)(networkgraph.*\.dot|profiling\.json|getSupportedOperations\.txt|\.armnn|input_list\.txt|\.md|\.yaml)$"
)


def open_dump(path: PathLike, sizes: Sizes = lambda name: None) -> Recording:
    """`sizes` helps to tell a log's records from its other messages."""
    path = Path(path)
    file = DumpFile(path, path.name, sizes)
    if path.is_dir() and _result_folders(path):
        return Recording(str(path), "folder of results", functools.partial(_read_results, path, sizes))
    if path.is_dir():
        return Recording(str(path), "folder", functools.partial(_read_folder, path, sizes))
    if parts := _raw_parts(file):
        return Recording(
            str(path), raw.FORMAT.title, lambda recording: [[_one_tensor(part, sizes, recording) for part in parts]]
        )
    format = recognise(file)
    return Recording(str(path), format.title, functools.partial(format.read, file))


def recognise(file: DumpFile) -> DumpFormat:
    """There is always an answer: any text may be a log, and anything else raw bytes."""
    if _PICKLE.match(file.head) and not file.is_named_as_raw:
        raise InputError(f"{file.path} is a pickle, which is never loaded. Save the arrays with numpy.savez.")
    return next(format for format in readable_formats() if format.recognises(file))


def _raw_parts(file: DumpFile) -> list[Path]:
    """The files P.0, P.1 and so on, if the user gave P or one of them."""
    if not file.path.exists():
        return raw.numbered_files(file.path)
    numbered = NUMBERED.fullmatch(file.name)
    parts = raw.numbered_files(file.path.parent / numbered[1]) if numbered else []
    return parts if file.path in parts and recognise(file) is raw.FORMAT else []


def _one_tensor(path: Path, sizes: Sizes, recording: Recording) -> Item:
    """A file that is known to hold one tensor. If it looks like more, that is chance, and it is raw bytes."""
    file = DumpFile(path, path.name, sizes)
    format = recognise(file)
    ((item,),) = (format if format.one_tensor else raw.FORMAT).read(file, recording)
    return item


def _read_folder(folder: Path, sizes: Sizes, recording: Recording) -> Iterator[list[Item]]:
    """First the inferences that are spread over several files, then the files that hold whole ones."""
    spread: dict[str, list[tuple[DumpFormat, DumpFile]]] = defaultdict(list)
    whole = []
    for path in folder_files(folder, deep=True):
        if not path.stat().st_size or _BYSTANDER.search(path.name):
            continue
        file = DumpFile(path, path.relative_to(folder).as_posix(), sizes)
        format = recognise(file)
        inference = format.inference_of(path)
        # A new DumpFile, so that the first bytes of a data set's many files are not all kept.
        found = format, DumpFile(path, file.name, sizes)
        if inference is None:
            whole.append(found)
        else:
            spread[inference].append(found)
    for inference in sorted(spread, key=natural_order):
        files = spread.pop(inference)
        yield [replace(item, file=file.path) for format, file in files for item in _first(format.read(file, recording))]
    for format, file in whole:
        yield from format.read(file, recording)


def _first(inferences: Iterable[list[Item]]) -> list[Item]:
    return next(iter(inferences), [])


def _result_folders(folder: Path) -> list[tuple[int, Path]]:
    """Such as Qualcomm's Result_0, Result_1 and so on, each with its number."""
    inner = sorted(filter(Path.is_dir, folder.iterdir()), key=natural_order)
    return [(int(named[1]), path) for path in inner if (named := _RESULT_FOLDER.fullmatch(path.name))]


def _read_results(folder: Path, sizes: Sizes, recording: Recording) -> Iterator[list[Item]]:
    """Qualcomm's input_list.txt, in the folder or beside it, has a line of inputs for each result."""
    listing = next(filter(Path.is_file, [folder / "input_list.txt", folder.parent / "input_list.txt"]), None)
    rows = listed_files(listing) if listing else []
    for number, result in _result_folders(folder):
        inputs = _listed_inputs(rows[number], sizes, recording) if number < len(rows) else []
        for items in _read_folder(result, sizes, recording):
            yield [*inputs, *items]


def _listed_inputs(row: list[tuple[str | None, Path]], sizes: Sizes, recording: Recording) -> list[Item]:
    items = []
    for position, (name, path) in enumerate(row):
        if os.path.isfile(path):
            item = _one_tensor(path, sizes, recording)
            items.append(replace(item, name=name, side="input", position=None) if name else item.at("input", position))
    return items
