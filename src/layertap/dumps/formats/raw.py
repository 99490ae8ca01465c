"""A tensor's bytes and nothing else. ONE's raw dump P is the files P.0, P.1 and so on."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from layertap.dumps.dump_file import DumpFile
from layertap.dumps.dump_format import FIRST_INFERENCE, DumpFormat, Evidence, Target, Writing
from layertap.dumps.recording import Item, Recording
from layertap.dumps.snapshot import Snapshot


def numbered_files(stem: Path, first: int = 0) -> list[Path]:
    """`stem.0`, `stem.1` and so on, up to the first that is missing."""
    paths = (Path(f"{stem}.{position}") for position in itertools.count(first))
    return list(itertools.takewhile(Path.is_file, paths))


def read(file: DumpFile, recording: Recording) -> list[list[Item]]:
    return [[file.named(Item("", np.fromfile(file.path, np.uint8), "bytes", shaped=False))]]


def inference_of(path: Path) -> str:
    sample = re.fullmatch(r"(sample_\d+)\.\d+", path.name)
    return sample[1] if sample else FIRST_INFERENCE


def write(target: Target, snapshots: Iterable[Snapshot]) -> None:
    for number, snapshot in enumerate(snapshots):
        for position, entry in enumerate(snapshot.results()):
            Path(f"{target.of_sample(number)}.{position}").write_bytes(entry.values.tobytes())


FORMAT = DumpFormat(
    "raw",
    recognises=lambda file: not file.is_text,
    read=read,
    writing=Writing(write, leftovers=numbered_files),
    evidence=Evidence.NONE,
    inference_of=inference_of,
    one_tensor=True,
)
