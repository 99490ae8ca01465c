"""What a file in `formats/` says about its format."""

import enum
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from layertap.dumps.dump_file import DumpFile
from layertap.dumps.recording import Item, Recording
from layertap.dumps.snapshot import Snapshot

#: The inference of the files in a folder whose names don't tell of another.
FIRST_INFERENCE = "1"


class Evidence(enum.IntEnum):
    """What a format is recognised by. Of two that would take a file, the one with the earlier kind gets it."""

    #: First bytes that no other format has.
    SIGNATURE = enum.auto()
    #: It is laid out as this format's files are.
    LAYOUT = enum.auto()
    #: Something of this format is found in it.
    CONTENT = enum.auto()
    #: It is any text, or any bytes.
    NONE = enum.auto()


@dataclass(frozen=True)
class Target:
    """Where a dump is to be written."""

    path: Path
    is_folder: bool
    samples: int

    def of_sample(self, number: int, ending: str = "") -> Path:
        if not self.is_folder:
            return self.path
        digits = len(str(self.samples - 1))
        return self.path / f"sample_{number:0{digits}}{ending}"


@dataclass(frozen=True)
class Writing:
    """How a format is written."""

    write: Callable[[Target, Iterable[Snapshot]], None]
    #: The endings of a path that ask for this format.
    endings: tuple[str, ...] = ()
    folder: Literal["for several samples", "always", "never"] = "for several samples"
    #: The files that it puts into its folder. Only a folder with nothing but such files may be replaced.
    file_names: re.Pattern[str] = re.compile(r"sample_\d+\.\w+")
    #: Called before the run, to raise an InputError if a library is missing.
    require: Callable[[], object] = lambda: None
    #: Given the path and how many files were written beside it: an earlier dump's that would read as part of this one.
    leftovers: Callable[[Path, int], list[Path]] = lambda path, count: []


@dataclass(frozen=True)
class DumpFormat:
    #: What reports call it.
    title: str
    recognises: Callable[[DumpFile], bool]
    #: The items of each inference in the file. Notes on the dump go to the recording.
    read: Callable[[DumpFile, Recording], Iterable[list[Item]]]
    #: None for the formats in `read_only/`.
    writing: Writing | None = None
    evidence: Evidence = Evidence.SIGNATURE
    #: In a folder, files with the same answer make up one inference. None for a file that holds whole inferences.
    inference_of: Callable[[Path], str | None] = lambda path: None
    #: Whether a file can hold no more than one tensor.
    one_tensor: bool = False


def file_for_each_sample(write: Callable[[BinaryIO, Snapshot], None], *endings: str) -> Writing:
    """The usual way to write: one sample is a file, and several are a folder of files with the first ending."""

    def write_samples(target: Target, snapshots: Iterable[Snapshot]) -> None:
        for number, snapshot in enumerate(snapshots):
            with open(target.of_sample(number, endings[0]), "w+b") as stream:
                write(stream, snapshot)

    return Writing(write_samples, endings)
