"""Writing a dump in any format, whole or not at all."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from layertap.base.errors import InputError
from layertap.base.files import PathLike, check_replaceable, check_writable, scratch_beside, writing
from layertap.dumps.formats import FORMATS, android, armnn, capture, format_of, h5, one_v1, polygraphy
from layertap.dumps.snapshot import Snapshot

_ONE_FILE: dict[str, Callable[[BinaryIO, Snapshot], None]] = {
    "capture": capture.write,
    "armnn": armnn.write,
    "one-v1": one_v1.write,
    "h5": h5.write,
}
# What an earlier dump left in its folder. Only such a folder may be replaced.
_OURS = re.compile(r"sample_\d+\.\w+|0_\d+\.dump_(In|Out)put\d+\.dump")


@dataclass
class DumpWriter:
    """Made before the run, so that a bad target costs no time."""

    path: PathLike
    format: str | None
    samples: int
    keep: Sequence[PathLike] = ()

    def __post_init__(self) -> None:
        self._format = self.format or format_of(self.path)
        self._folder = self._format == "android" or (self.samples > 1 and self._format != "polygraphy")
        check_writable(self.path, self.keep, self._folder)
        if self._format == "h5":
            h5.library()
        self._target = target = Path(os.path.realpath(self.path))
        if not target.exists():
            return
        if self._folder and not (target.is_dir() and all(_OURS.fullmatch(each.name) for each in target.iterdir())):
            raise InputError(
                f"This dump is a folder, and {self.path} holds something else. Choose a new or empty folder."
            )
        if not (self._folder or target.is_file()):
            raise InputError(f"{self.path} is not a plain file. Choose another path.")

    def write(self, snapshots: Iterable[Snapshot]) -> None:
        target = self._target
        with writing(self.path), scratch_beside(target) as scratch:
            staged = scratch / "new" / target.name
            (staged if self._folder else staged.parent).mkdir(parents=True)
            if self._format == "polygraphy":
                with open(staged, "wb") as stream:
                    polygraphy.write(stream, snapshots)
            else:
                for number, snapshot in enumerate(snapshots):
                    self._write_sample(staged, number, snapshot)
            moves = [(each, target.with_name(each.name)) for each in staged.parent.iterdir()]
            for _, final in moves:
                check_writable(final, self.keep, self._folder)
            stale = self._stale_raw_files(len(moves))
            if self._folder and target.exists():
                os.replace(target, scratch / "old")
            for each, final in moves:
                os.replace(each, final)
            for each in stale:
                each.unlink()

    def _write_sample(self, staged: Path, number: int, snapshot: Snapshot) -> None:
        if self._format == "android":
            for name, entry in android.files(snapshot, number + 1):
                with open(staged / name, "wb") as stream:
                    android.write_tensor(stream, entry.values)
            return
        stem = staged / f"sample_{number:0{len(str(self.samples - 1))}}" if self._folder else staged
        if self._format == "raw":
            for position, entry in enumerate(snapshot.results()):
                Path(f"{stem}.{position}").write_bytes(entry.values.tobytes())
            return
        with open(f"{stem}{FORMATS[self._format] * self._folder}", "w+b") as stream:
            _ONE_FILE[self._format](stream, snapshot)

    def _stale_raw_files(self, count: int) -> list[Path]:
        """The rest of a longer raw dump under this name, which would read as part of the new one."""
        stale: list[Path] = []
        while (
            self._format == "raw"
            and not self._folder
            and (path := Path(f"{self._target}.{count + len(stale)}")).is_file()
        ):
            check_replaceable(path, self.keep)
            stale.append(path)
        return stale
