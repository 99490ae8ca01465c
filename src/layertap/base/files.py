"""Files that appear whole or not at all, under names that stay inside their folder."""

import contextlib
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from layertap.base.errors import InputError, WriteError

PathLike = str | os.PathLike[str]
_UNSAFE = re.compile(r"^\.|[%/\\\x00-\x1f\x7f\ud800-\udfff]" + (r'|[<>:"|?*]' if os.name == "nt" else ""))
_LONGEST_NAME = 180


def safe_name(name: str) -> str:
    """A file name for any text. Distinct texts get distinct names."""
    escaped = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", name).encode()
    if len(escaped) > _LONGEST_NAME:
        return f"{escaped[:_LONGEST_NAME].decode(errors='ignore')}~{zlib.crc32(escaped):08x}"
    return escaped.decode() or "%"


def check_replaceable(path: PathLike, keep: Iterable[PathLike]) -> None:
    """Refuse a target that is, holds or lies in one of the files and folders to `keep`."""
    target = Path(os.path.realpath(path))
    if not os.path.exists(target):
        return
    for source in filter(os.path.exists, keep):
        kept = Path(os.path.realpath(source))
        inside = kept.is_dir() and target.is_file() and target.is_relative_to(kept)
        if target.samefile(source) or inside or kept.is_relative_to(target):
            raise InputError(f"{path} holds an input of this command and won't be replaced. Choose another path.")


def check_writable(path: PathLike, keep: Iterable[PathLike] = (), folder: bool = False) -> None:
    """Refuse a bad target before any work is done."""
    target = Path(path)
    check_replaceable(path, keep)
    if os.path.isdir(target) and not folder:
        raise InputError(f"{target} is a folder. Give the path of a file.")
    if not os.path.isdir(target.parent):
        raise InputError(f"Can't write {target}: there is no folder {target.parent}. Create it or choose another path.")
    if not os.access(target if os.path.exists(target) else target.parent, os.W_OK):
        raise InputError(f"Can't write {target}: permission denied. Choose another path.")


@contextlib.contextmanager
def writing(path: PathLike, way_out: str = "Make room, or choose another path") -> Iterator[None]:
    """Turn a failed write into a message."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise WriteError(f"Can't write {path}: {error.strerror or error}. {way_out}.") from None


@contextlib.contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """An unused path in the target's folder. Whatever is still there at the end is removed."""
    scratch = target.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with contextlib.suppress(OSError):
            scratch.unlink()


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside `path`, and move the file into place only once it is complete."""
    with writing(path):
        if Path(path).exists() and not Path(path).is_file():
            # A device or a pipe must be written to, not replaced.
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        with scratch_beside(target) as partial:
            with open(partial, "xb") as stream:
                yield stream
            os.replace(partial, target)


def move_if_free(source: Path, target: Path) -> bool:
    """Rename, unless the name is taken. Of two processes that try the same name, one succeeds."""
    try:
        os.link(source, target)
    except FileExistsError:
        return False
    except OSError:
        # The file system has no links. An empty file holds the name for a moment.
        try:
            target.touch(exist_ok=False)
        except FileExistsError:
            return False
        os.replace(source, target)
        return True
    source.unlink()
    return True


def write_new(folder: Path, names: Iterable[str], write: Callable[[BinaryIO], object]) -> Path:
    """Write a whole file under the first of `names` that is free."""
    with scratch_beside(folder / "new") as partial:
        with open(partial, "xb") as stream:
            write(stream)
        return next(folder / name for name in names if move_if_free(partial, folder / name))


def natural_order(path: PathLike) -> list[int | str]:
    """A sort key under which s2 comes before s10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,18})", str(path)))]


def folder_files(folder: Path, deep: bool = False) -> list[Path]:
    """A folder's files in natural order, without hidden ones and what file managers leave."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if deep and not name.startswith((".", "__MACOSX"))]
        found += [
            Path(parent, name) for name in names if name[0] != "." and name.lower() not in ("thumbs.db", "desktop.ini")
        ]
    if not (files := sorted(filter(Path.is_file, found), key=natural_order)):
        raise InputError(f"{folder} has no files in it. Check the path.")
    return files
