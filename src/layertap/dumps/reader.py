"""Recognising a dump by its content."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from layertap.base import textfiles
from layertap.base.errors import InputError
from layertap.base.files import PathLike, folder_files, natural_order
from layertap.dumps import numpy_files
from layertap.dumps.formats import android, armnn, capture, h5, one_v1, polygraphy
from layertap.dumps.formats.read_only import micro_container, text_log
from layertap.dumps.formats.read_only.text_log import Sizes
from layertap.dumps.recording import Item, Recording, by_inference

_RAW_SUFFIXES = (".raw", ".bin", ".dat")
_NUMBERED = re.compile(r"(.*)\.(\d+)")
# Files of these formats each hold whole inferences.
_WHOLE = {"npz", "JSON", "ONE's HDF5", "ONE's binary", "TFLite Micro's container"}


def open_dump(path: PathLike, sizes: Sizes = lambda name: None) -> Recording:
    """`sizes` helps to tell a log's records from its other messages."""
    path = Path(path)
    recording = Recording(str(path), "", list)
    numbered = _NUMBERED.fullmatch(path.name)
    stem = numbered[1] if numbered and path.is_file() else path.name if not path.exists() else None
    # ONE's raw dump P is the files P.0, P.1 and so on.
    parts = (
        []
        if stem is None
        else list(itertools.takewhile(Path.is_file, (path.with_name(f"{stem}.{i}") for i in itertools.count())))
    )
    if parts and (not path.exists() or (path in parts and _format(path) == "raw")):
        recording.format, recording.read = "raw", lambda: [[_tensor_file(each, each.name, sizes) for each in parts]]
    elif path.is_dir():
        _open_folder(recording, path, sizes)
    else:
        recording.format, recording.read = _format(path), lambda: _read_file(path, recording, sizes)
    return recording


def _format(path: Path) -> str:
    head = textfiles.first_bytes(path)
    for magic, name in ((b"PK\x03\x04", "npz"), (b"\x93NUMPY", "npy"), (h5.MAGIC, "ONE's HDF5")):
        if head.startswith(magic):
            return name
    raw_by_name = path.suffix.lower() in _RAW_SUFFIXES or _NUMBERED.fullmatch(path.name)
    if re.match(rb"\x80(?:[\x04\x05]\x95|[\x02\x03][c}\]])", head) and not raw_by_name:
        raise InputError(f"{path} is a pickle, which is never loaded. Save the arrays with numpy.savez.")
    encoding = textfiles.encoding_of(head)
    if encoding is None and path.suffix.lower() in (".log", ".txt"):
        # A serial line starts with noise.
        encoding = "utf-8"
    if encoding is None or (raw_by_name and not re.search(rb"\d[\s,]", head)):
        content = path.read_bytes()
        return (
            "ONE's binary"
            if one_v1.read(content)
            else "TFLite Micro's container"
            if micro_container.read(content)
            else "raw"
        )
    start = head.decode(encoding, "replace").lstrip("\ufeff \t\r\n")
    if start.startswith(android.HEADER):
        return "Android text"
    if re.match(r'\{\s*"|\[\s*\{', start) and not armnn.START.match(start):
        return "JSON"
    return (
        "Arm NN's records"
        if any('"layer' in line and armnn.START.search(line) for line in textfiles.lines(path))
        else "text log"
    )


def _read_file(path: Path, recording: Recording, sizes: Sizes) -> Iterable[list[Item]]:
    match _format(path):
        case "npz":
            return [capture.read(path)]
        case "ONE's HDF5":
            return [h5.read(path)]
        case "ONE's binary":
            return [one_v1.read(path.read_bytes()) or []]
        case "TFLite Micro's container":
            return [micro_container.read(path.read_bytes()) or []]
        case "JSON":
            return polygraphy.read(path, recording)
        case "Arm NN's records":
            return by_inference(armnn.read(path, recording))
        case "text log":
            return by_inference(text_log.read(path, sizes))
    return [[_tensor_file(path, path.name, sizes)]]


def _tensor_file(path: Path, name: str, sizes: Sizes) -> Item:
    """A file of one tensor, whose name or position is in the file's."""
    found, numbered = _format(path), _NUMBERED.fullmatch(name)
    if found == "Android text":
        return android.read(path)
    stem = (
        name
        if sizes(name) and path.suffix.lower() not in (*_RAW_SUFFIXES, ".npy")
        else name[: len(name) - len(path.suffix)]
    )
    if found == "npy":
        with numpy_files.reading(path):
            item = Item(unquote(stem), np.asarray(np.load(path, mmap_mode="r", allow_pickle=False)))
    else:
        item = Item(unquote(stem), np.fromfile(path, np.uint8), "bytes", shaped=False)
    if numbered and not sizes(name):
        item.side, item.position = "input" if "input" in numbered[1].lower() else "output", int(numbered[2])
        item.name = f"{item.side} {item.position}"
    return item


def _open_folder(recording: Recording, folder: Path, sizes: Sizes) -> None:
    inner = sorted(
        (
            each
            for each in folder.iterdir()
            if each.is_dir() and re.fullmatch(r"(?i)(result|sample|run)_?\d+", each.name)
        ),
        key=natural_order,
    )
    if inner:
        recording.format = "folder of results"

        def results() -> Iterator[list[Item]]:
            for each in inner:
                for items in _read_folder(each, recording, sizes):
                    yield [*_listed_inputs(folder, int(re.sub(r"\D", "", each.name)), sizes), *items]

        recording.read = results
    else:
        recording.format, recording.read = "folder", lambda: _read_folder(folder, recording, sizes)


def _listed_inputs(folder: Path, number: int, sizes: Sizes) -> list[Item]:
    """Qualcomm's input_list.txt has a line for each result. Its paths are the device's, so they are looked for here."""
    listing = next(filter(Path.is_file, (each / "input_list.txt" for each in (folder, folder.parent))), None)
    rows = listed_files(listing) if listing else []
    items = []
    for position, (name, path) in enumerate(rows[number] if number < len(rows) else ()):
        if os.path.isfile(path):
            item = _tensor_file(path, path.name, sizes)
            item.name, item.side, item.position = name or f"input {position}", "input", None if name else position
            items.append(item)
    return items


def listed_files(listing: Path) -> list[list[tuple[str | None, Path]]]:
    """A list file: on each line a path, or several `name:=path`."""

    def locate(text: str) -> Path:
        given = Path(text.strip().strip('"').replace("\\", "/"))
        places = (
            listing.parent / given,
            given,
            *(listing.parent.joinpath(*given.parts[i:]) for i in range(1, len(given.parts))),
        )
        return next((each for each in places if os.path.isfile(each)), places[0])

    rows: list[list[tuple[str | None, Path]]] = []
    for line in (each.strip() for each in textfiles.lines(listing)):
        if ":=" in line and line[0] not in "#%":
            rows.append([(name, locate(path)) for name, _, path in (part.partition(":=") for part in line.split())])
        elif line and line[0] not in "#%":
            rows.append(
                [(None, locate(line))]
                if os.path.isfile(locate(line))
                else [(None, locate(part)) for part in line.split()]
            )
    return rows


def _read_folder(folder: Path, recording: Recording, sizes: Sizes) -> Iterator[list[Item]]:
    groups: dict[object, list[Path]] = defaultdict(list)
    whole, logs = [], []
    files = [each for each in folder_files(folder, deep=True) if each.stat().st_size and not _is_bystander(each)]
    for path in files:
        found, request = _format(path), android.FILE_NAME.search(path.name)
        if request:
            groups[int(request[1]), int(request[2])].append(path)
        elif found in _WHOLE or (path.stem.startswith("sample_") and found == "Arm NN's records"):
            whole.append(path)
        elif found in ("Arm NN's records", "text log"):
            # One file a tensor. layertap adds the number of a later inference to the name.
            later = re.search(r"\.run(\d+)\.numpy$", path.name)
            groups[int(later[1]) if later else 1].append(path)
            logs.append(path)
        else:
            groups[(re.fullmatch(r"(sample_\d+)\.\d+", path.name) or [0, 1])[1]].append(path)
    for key in sorted(groups, key=lambda key: natural_order(Path(str(key)))):
        yield [
            item
            for path in groups[key]
            for item in (
                itertools.chain.from_iterable(itertools.islice(_read_file(path, recording, sizes), 1))
                if path in logs
                else [_tensor_file(path, path.relative_to(folder).as_posix(), sizes)]
            )
        ]
    for path in whole:
        yield from _read_file(path, recording, sizes)


def _is_bystander(path: Path) -> bool:
    """What runtimes leave beside their tensors."""
    return (
        re.search(
            r"(?i)(networkgraph.*\.dot|profiling\.json|getSupportedOperations\.txt|\.armnn|input_list\.txt|\.md|\.yaml)$",
            path.name,
        )
        is not None
    )
