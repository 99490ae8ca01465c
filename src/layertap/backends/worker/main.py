"""The worker process: answers requests on its standard input until that closes."""

from __future__ import annotations

import contextlib
import os
import sys

from . import wire
from .service import Service

_PR_SET_PDEATHSIG, _SIGKILL = 1, 9


def main(adapter: str, die_with_parent: str) -> None:
    if die_with_parent and sys.platform == "linux":
        # A runtime stuck in native code would never notice that its input has closed.
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, _SIGKILL)
    # Runtimes print what they like: keep the real standard output for replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    service = Service(adapter)
    service.warm_up()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            reply, arrays = service.answer(*wire.receive(sys.stdin.buffer))
            wire.send(replies, reply, arrays)
            del arrays
    # Let delegates release their devices, then skip the interpreter's slow shutdown.
    service.models.clear()
    os._exit(0)
