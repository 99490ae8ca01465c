"""Arm NN's debug records: one line for each tensor."""

import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from layertap.base import textfiles
from layertap.dumps.dump_format import FIRST_INFERENCE, DumpFormat, Evidence, file_for_each_sample
from layertap.dumps.numbers import as_real, text_chunks, texts
from layertap.dumps.recording import SIX_DIGITS, Item, Recording, by_inference
from layertap.dumps.snapshot import Snapshot
from layertap.graph import Array

#: How a record starts.
START = re.compile(r'\{\s*"(?:layerGuid|layer)"\s*:')
_HEAD = re.compile(
    r'\{\s*(?:"layerGuid"\s*:\s*\d+,\s*"layerName"|"layer")\s*:\s*"(.*?)",'
    r'\s*"outputSlot"\s*:\s*(\d+),\s*"shape"\s*:\s*\[([\d, ]*)\],.*?"data"\s*:'
)
_BRACKETS = str.maketrans("[],", "   ")


def record(guid: int, name: str, slot: int, values: Array) -> Iterator[str]:
    """The line, in pieces. Unlike Arm NN, it escapes the name, and its `min` and `max` show a NaN."""
    values = np.atleast_1d(as_real(values))
    with np.errstate(all="ignore"):
        low, high = texts(np.array([values.min(), values.max()])) if values.size else ("0", "0")
    yield (
        f'{{ "layerGuid": {guid}, "layerName": {json.dumps(name)}, "outputSlot": {slot}, '
        f'"shape": {list(values.shape)}, "min": {low}, "max": {high}, "data": {"[" * values.ndim}'
    )
    spans = np.cumprod(values.shape[:0:-1]).tolist()
    for start, numbers in text_chunks(values):
        pieces = [", "] * (2 * len(numbers))
        pieces[1::2] = numbers
        for depth, span in enumerate(spans, 1):
            # Where an axis ends, as many brackets close and open as there are axes inside it.
            ends = slice(2 * (-start % span), None, 2 * span)
            pieces[ends] = [f"{']' * depth}, {'[' * depth}"] * len(range(len(pieces))[ends])
        yield "".join(pieces[0 if start else 1 :])
    yield "]" * values.ndim + " }\n"


def write(stream: BinaryIO, snapshot: Snapshot) -> None:
    for entry in snapshot.named():
        guid, name = (entry.layer.guid or 0, entry.layer.name) if entry.layer else (0, entry.name)
        stream.writelines(piece.encode() for piece in record(guid, name, entry.slot, entry.values))


def _parse(line: str, start: int) -> Item | None:
    """None if the record isn't whole."""
    head = _HEAD.match(line, start)
    end = line.find("}", head.end()) if head else -1
    if head is None or end < 0:
        return None
    shape = [int(size) for size in head[3].replace(",", " ").split()]
    numbers = line[head.end() : end].translate(_BRACKETS)
    try:
        # Before release 2.3, NumPy only warns of a word that is no number.
        with warnings.catch_warnings(action="error"):
            flat = np.fromstring(numbers, np.float32, sep=" ") if all(shape) else np.zeros(0)
        values = flat.reshape(shape)
    except (ValueError, DeprecationWarning):
        return None
    return Item(_unescaped(head[1]), values, "numbers", slot=int(head[2]), blur=(SIX_DIGITS, 0.0))


def _unescaped(name: str) -> str:
    """layertap escapes a name as JSON does, and Arm NN leaves it as it is."""
    try:
        return json.loads(f'"{name}"')
    except json.JSONDecodeError:
        return name


def _starts(line: str) -> list[re.Match[str]]:
    # Looking for the word first is much faster.
    return list(START.finditer(line)) if '"layer' in line else []


def _records(path: Path, recording: Recording) -> Iterator[Item]:
    """The records among whatever else a program printed."""
    for number, line in enumerate(textfiles.lines(path), 1):
        for found in _starts(line):
            if (item := _parse(line, found.start())) is None:
                recording.was_cut(f"line {number} of {path.name}")
                continue
            if converts := re.match(r"convert_fp32_to_(fp16|bf16)-", item.name):
                recording.precision = "float16" if converts[1] == "fp16" else "bfloat16"
            yield item


def inference_of(path: Path) -> str | None:
    """A DebugToFile folder has a file for each tensor. layertap adds the number of a later inference to its name."""
    if path.stem.startswith("sample_"):
        return None
    later = re.search(r"\.run(\d+)\.numpy$", path.name)
    return str(int(later[1])) if later else FIRST_INFERENCE


FORMAT = DumpFormat(
    "Arm NN's records",
    recognises=lambda file: file.is_text and any(map(_starts, textfiles.lines(file.path))),
    read=lambda file, recording: by_inference(_records(file.path, recording)),
    writing=file_for_each_sample(write, ".log"),
    evidence=Evidence.CONTENT,
    inference_of=inference_of,
)
