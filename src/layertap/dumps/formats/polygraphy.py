"""Polygraphy's saved outputs."""

import base64
import io
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from layertap.base import limits, textfiles
from layertap.base.errors import InputError
from layertap.dumps import numpy_files
from layertap.dumps.dump_file import DumpFile
from layertap.dumps.dump_format import DumpFormat, Evidence, Target, Writing
from layertap.dumps.formats import armnn
from layertap.dumps.recording import Item, Recording
from layertap.dumps.snapshot import Snapshot
from layertap.graph import Array


def _array(values: Array) -> dict[str, Any]:
    content = io.BytesIO()
    np.save(content, values if values.dtype.isbuiltin == 1 else values.astype(np.float32), allow_pickle=False)
    encoded = {"array": base64.b64encode(content.getvalue()).decode(), "polygraphy_class": "ndarray"}
    return {"values": encoded, "polygraphy_class": "LazyArray"}


def _iteration(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "outputs": {entry.name: _array(entry.values) for entry in snapshot.results()},
        "runtime": snapshot.seconds,
        "runner_name": "layertap",
        "polygraphy_class": "IterationResult",
    }


def write(target: Target, snapshots: Iterable[Snapshot]) -> None:
    """Each sample is an iteration."""
    with open(target.path, "wb") as stream:
        stream.write(b'{"lst": [["layertap", [')
        for position, snapshot in enumerate(snapshots):
            if position:
                stream.write(b", ")
            stream.write(json.dumps(_iteration(snapshot)).encode())
        stream.write(b']]], "polygraphy_class": "RunResults"}')


def _no_array(path: Path, reason: object) -> InputError:
    return InputError(f"{path} holds something that is not an array of numbers ({reason}). Save it again.")


def decode(value: Any, path: Path) -> Array:
    """An array in any of Polygraphy's encodings, or a plain JSON list."""
    while isinstance(value, dict) and "values" in value:
        value = value["values"]
    if not isinstance(value, dict):
        return _from_list(value, path)
    if "array" not in value:
        raise InputError(f"{path} holds a PyTorch tensor or another pickle, which is never loaded. Save NumPy arrays.")
    values = _from_text(value["array"], path)
    if values.dtype.kind not in "biufc":
        raise _no_array(path, f"it has the type {values.dtype}")
    return values


def _from_list(value: Any, path: Path) -> Array:
    try:
        values = np.array(value, np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise _no_array(path, error) from None
    if np.isnan(values).any() and None in np.array(value, object):
        raise _no_array(path, "it has a null")
    return values


def _from_text(text: Any, path: Path) -> Array:
    """An .npy or an .npz of one array, in base64 or with a character for each byte."""
    if not isinstance(text, str):
        raise _no_array(path, "its array is no text")
    try:
        content = text.encode("latin-1") if text.startswith(("\x93NUMPY", "PK\x03")) else base64.b64decode(text)
    except ValueError as error:
        raise _no_array(path, error) from None
    if not content.startswith(b"PK"):
        return numpy_files.read_array(io.BytesIO(content), len(content), path)
    with numpy_files.open_zip(io.BytesIO(content), path) as archive:
        if not (members := archive.infolist()):
            raise _no_array(path, "it is an empty zip")
        limits.check_expansion(members, path, "save it with a newer Polygraphy")
        return numpy_files.read_member(archive, members[0], path)


def recognises(file: DumpFile) -> bool:
    return bool(re.match(r'\{\s*"|\[\s*\{', file.opening)) and not armnn.START.match(file.opening)


def read(file: DumpFile, recording: Recording) -> list[list[Item]]:
    """Saved outputs, one iteration of them, saved inputs, or any JSON object of arrays by name."""
    path, document = file.path, textfiles.read_json(file.path)
    no_arrays = InputError(f"{path} is JSON, but holds no arrays by name. Give Polygraphy's saved outputs.")
    match document:
        case {"lst": [[runner, results], *others]}:
            document = results
            if others:
                recording.notes[f"The dump has several runners; the first, {runner}, was used."] = None
        case {"lst": _}:
            raise no_arrays
    inferences = []
    for iteration in document if isinstance(document, list) else [document]:
        if not isinstance(iteration, dict):
            raise no_arrays
        arrays = iteration["outputs"] if isinstance(iteration.get("outputs"), dict) else iteration
        inferences.append([_item(name, value, path) for name, value in arrays.items() if not isinstance(value, str)])
    return inferences


def _item(name: str, value: Any, path: Path) -> Item:
    values = decode(value, path)
    return Item(name, values) if isinstance(value, dict) else Item(name, values, "numbers", shaped=values.ndim > 1)


FORMAT = DumpFormat(
    "JSON",
    recognises=recognises,
    read=read,
    writing=Writing(write, (".json",), folder="never"),
    evidence=Evidence.LAYOUT,
)
