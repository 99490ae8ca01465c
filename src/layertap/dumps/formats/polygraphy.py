"""Polygraphy's saved outputs."""

import base64
import io
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from layertap.base import limits, textfiles
from layertap.base.errors import InputError
from layertap.dumps import numpy_files
from layertap.dumps.recording import Item, Recording
from layertap.dumps.snapshot import Snapshot
from layertap.graph import Array


def _array(values: Array) -> dict[str, Any]:
    content = io.BytesIO()
    np.save(content, values if values.dtype.isbuiltin == 1 else values.astype(np.float32), allow_pickle=False)
    encoded = {"array": base64.b64encode(content.getvalue()).decode(), "polygraphy_class": "ndarray"}
    return {"values": encoded, "polygraphy_class": "LazyArray"}


def write(stream: BinaryIO, snapshots: Iterable[Snapshot]) -> None:
    """Each sample is an iteration."""
    stream.write(b'{"lst": [["layertap", [')
    for position, snapshot in enumerate(snapshots):
        outputs = {entry.name: _array(entry.values) for entry in snapshot.results()}
        iteration = {
            "outputs": outputs,
            "runtime": snapshot.seconds,
            "runner_name": "layertap",
            "polygraphy_class": "IterationResult",
        }
        stream.write((", " * bool(position) + json.dumps(iteration)).encode())
    stream.write(b']]], "polygraphy_class": "RunResults"}')


def decode(value: Any, path: Path) -> Array:
    """An array in any of Polygraphy's encodings, or a plain JSON list."""
    while isinstance(value, dict) and "values" in value:
        value = value["values"]
    if isinstance(value, dict) and "array" not in value:
        raise InputError(f"{path} holds a PyTorch tensor or another pickle, which is never loaded. Save NumPy arrays.")
    try:
        if not isinstance(value, dict):
            values = np.array(value, np.float64)
            if np.isnan(values).any() and None in np.array(value, object):
                raise ValueError("it has a null")
            return values
        text = value["array"]
        content = text.encode("latin-1") if text.startswith(("\x93NUMPY", "PK\x03")) else base64.b64decode(text)
        with numpy_files.reading(path):
            if content.startswith(b"PK"):
                with zipfile.ZipFile(io.BytesIO(content)) as archive:
                    limits.check_expansion(archive.infolist(), path, "save it with a newer Polygraphy")
                    content = archive.read(archive.infolist()[0])
            numpy_files.check_header(io.BytesIO(content), len(content))
            values = np.load(io.BytesIO(content), allow_pickle=False)
        if values.dtype.kind not in "biufc":
            raise ValueError(f"it has the type {values.dtype}")
        return values
    except (ValueError, TypeError, AttributeError, EOFError, IndexError, OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} holds something that is not an array of numbers ({error}). Save it again.") from None


def load_json(path: Path) -> Any:
    try:
        return json.loads("\n".join(textfiles.lines(path)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Mend it, or save it again.") from None


def read(path: Path, recording: Recording) -> list[list[Item]]:
    """Saved outputs, one iteration of them, saved inputs, or any JSON object of arrays by name."""
    document = load_json(path)
    try:
        if isinstance(document, dict) and "lst" in document:
            (runner, document), *others = document["lst"]
            if others:
                recording.notes[f"The dump has several runners; the first, {runner}, was used."] = None
        iterations = [
            each["outputs"] if isinstance(each.get("outputs"), dict) else each
            for each in (document if isinstance(document, list) else [document])
        ]
        return [
            [_item(name, value, path) for name, value in each.items() if not isinstance(value, str)]
            for each in iterations
        ]
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{path} is JSON, but holds no arrays by name. Give Polygraphy's saved outputs.") from None


def _item(name: str, value: Any, path: Path) -> Item:
    values = decode(value, path)
    return Item(name, values) if isinstance(value, dict) else Item(name, values, "numbers", shaped=values.ndim > 1)
