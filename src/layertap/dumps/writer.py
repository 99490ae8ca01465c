"""Writing a dump in any format, whole or not at all."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from layertap.base.errors import InputError
from layertap.base.files import PathLike, check_replaceable, check_writable, scratch_beside, writing
from layertap.dumps.dump_format import Target, Writing
from layertap.dumps.formats import FORMATS, format_named
from layertap.dumps.snapshot import Snapshot


def _writing(name: str) -> Writing:
    found = format_named(name).writing
    assert found, f"The format {name} can't be written, so its file belongs in read_only/."
    return found


def format_of(path: PathLike) -> str:
    """The format that a path's ending asks for; a capture if it asks for none."""
    ending = os.path.splitext(path)[1].lower()
    return next((name for name in FORMATS if ending in _writing(name).endings), "capture")


def _is_earlier_dump(folder: Path) -> bool:
    patterns = [_writing(name).file_names for name in FORMATS]
    return all(any(pattern.fullmatch(path.name) for pattern in patterns) for path in folder.iterdir())


@dataclass
class DumpWriter:
    """Made before the run, so that a bad target costs no time."""

    path: PathLike
    format: str | None
    samples: int
    keep: Sequence[PathLike] = ()

    def __post_init__(self) -> None:
        self._writing = _writing(self.format or format_of(self.path))
        when = self._writing.folder
        self._is_folder = when == "always" or (when == "for several samples" and self.samples > 1)
        check_writable(self.path, self.keep, self._is_folder)
        self._writing.require()
        self._target = target = Path(os.path.realpath(self.path))
        if not target.exists():
            return
        if self._is_folder and not (target.is_dir() and _is_earlier_dump(target)):
            raise InputError(
                f"This dump is a folder, and {self.path} holds something else. Choose a new or empty folder."
            )
        if not (self._is_folder or target.is_file()):
            raise InputError(f"{self.path} is not a plain file. Choose another path.")

    def write(self, snapshots: Iterable[Snapshot]) -> None:
        with writing(self.path), scratch_beside(self._target) as scratch:
            staged = scratch / "new" / self._target.name
            (staged if self._is_folder else staged.parent).mkdir(parents=True)
            self._writing.write(Target(staged, self._is_folder, self.samples), snapshots)
            self._move_into_place(list(staged.parent.iterdir()), scratch / "old")

    def _move_into_place(self, written: list[Path], aside: Path) -> None:
        """Nothing is moved until everything may be. An earlier folder goes `aside`."""
        target = self._target
        leftovers = [] if self._is_folder else self._writing.leftovers(target, len(written))
        for path in written:
            check_writable(target.with_name(path.name), self.keep, self._is_folder)
        for path in leftovers:
            check_replaceable(path, self.keep)
        if self._is_folder and target.exists():
            os.replace(target, aside)
        for path in written:
            os.replace(path, target.with_name(path.name))
        for path in leftovers:
            path.unlink()
