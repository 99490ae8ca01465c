"""Running a library that may hang or crash on a damaged file, in a process of its own."""

import os
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from typing import IO, NoReturn

Write = Callable[[IO[bytes]], object]
# The child's exit status for a bug of ours. It leaves the traceback in the stream.
_BUG = 70


class Damaged(Exception):
    """The library failed on the file."""


def contained(write: Write, seconds: int) -> IO[bytes]:
    """What `write` wrote. It is `Damaged` too if it crashes or computes for over `seconds`, but only on Linux."""
    stream = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        if sys.platform == "linux":
            _in_a_child(write, stream, seconds)
        else:
            write(stream)
    except BaseException:
        stream.close()
        raise
    stream.seek(0)
    return stream


def _in_a_child(write: Write, stream: IO[bytes], seconds: int) -> None:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        _be_the_child(write, stream, seconds)
    try:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except BaseException:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        raise
    if status == _BUG:
        stream.seek(0)
        raise RuntimeError(f"In a child process:\n{stream.read().decode(errors='replace')}")
    if status:
        raise Damaged


def _be_the_child(write: Write, stream: IO[bytes], seconds: int) -> NoReturn:
    import resource

    status = 1
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _, most = resource.getrlimit(resource.RLIMIT_CPU)
        if most == resource.RLIM_INFINITY or seconds < most:
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        write(stream)
        stream.flush()
        status = 0
    except (Damaged, OSError, MemoryError):
        pass
    except Exception:
        stream.seek(0)
        stream.truncate()
        stream.write(traceback.format_exc().encode(errors="replace"))
        stream.flush()
        status = _BUG
    finally:
        os._exit(status)
