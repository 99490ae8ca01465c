"""A model file's content, and what happens when the file changes while it is in use."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from typing import Any

from layertap.base.errors import InputError
from layertap.base.files import PathLike

#: A smaller file is copied into memory, where nothing that happens to it later can reach it.
_WORTH_MAPPING = 2**23
CHANGED = "was changed while layertap was using it. Run the command again, once the file is complete."


def content_of(path: PathLike) -> Any:
    """Its bytes, or a read-only mapping of them. Windows lets nobody replace or delete a file that is mapped."""
    with open(path, "rb") as stream:
        if os.name == "nt" or os.fstat(stream.fileno()).st_size < _WORTH_MAPPING:
            return stream.read(os.fstat(stream.fileno()).st_size)
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def version_of(path: PathLike) -> tuple[int, ...] | None:
    """The same for as long as the file is."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def unchanged(*models: object) -> Iterator[None]:
    """A runtime opens a model by its path, so it would run the new file while the old one is judged.

    That explains any result and any error, and takes their place. What is no path is passed over.
    """
    before = {path: version_of(path) for path in models if isinstance(path, str | os.PathLike) and os.path.isfile(path)}

    def refuse_if_changed() -> None:
        for path, version in before.items():
            if version_of(path) != version:
                raise InputError(f"{os.fspath(path)} {CHANGED}") from None

    try:
        yield
    except Exception:
        refuse_if_changed()
        raise
    refuse_if_changed()
