"""What a runtime's native code prints. Some say only there which device they chose, and what it took."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from typing import Iterator

_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def as_lines(printed: bytes) -> list[str]:
    return _COLOUR.sub("", printed.decode(errors="replace")).splitlines()


@contextlib.contextmanager
def listening(isolated: bool) -> Iterator[list[str]]:
    """A list that holds the lines printed in this block, once it is over."""
    lines: list[str] = []
    with contextlib.nullcontext() if isolated else _into_a_file():
        # A worker's output and errors go to one file, which must get them even if the runtime crashes.
        start = os.lseek(2, 0, os.SEEK_END)
        try:
            yield lines
        finally:
            size = os.lseek(2, 0, os.SEEK_END) - start
            os.lseek(2, start, os.SEEK_SET)
            lines += as_lines(os.read(2, size))


@contextlib.contextmanager
def _into_a_file() -> Iterator[None]:
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with tempfile.TemporaryFile("a+b") as log:
        try:
            for descriptor in saved:
                os.dup2(log.fileno(), descriptor)
            yield
        finally:
            for descriptor, copy in saved.items():
                os.dup2(copy, descriptor)
                os.close(copy)
