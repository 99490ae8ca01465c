"""Files that appear whole or not at all."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from layertap.errors import InputError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike, keep: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work is done, a target that can't be written or that is one of the files to `keep`."""
    target = Path(path)
    for source in keep:
        with contextlib.suppress(OSError):
            if target.samefile(source):
                raise InputError(f"{target} is an input of this command and won't be replaced. Choose another path.")
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the path of a file.")
    if not target.parent.is_dir():
        raise InputError(f"Can't write {target}: there is no folder {target.parent}. Create it or choose another path.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"Can't write {target}: permission denied. Choose another path.")


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside `path`, and move the file into place only once it is complete."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            # A device or a pipe must be written to, not replaced.
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".{os.urandom(6).hex()}.partial")
        try:
            with open(partial, "xb") as stream:
                yield stream
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror or error}. Choose another path.") from None
