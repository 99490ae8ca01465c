"""The worker process: answers requests on its standard input until that closes."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from typing import Any, Callable

from . import wire
from .service import Service

_PR_SET_PDEATHSIG, _SIGKILL = 1, 9


def main(file: str, adapter: str, die_with_parent: str) -> None:
    _serve(lambda: getattr(_run_file(file), adapter), bool(die_with_parent))


def from_parcel(sources: dict[str, str], adapter: str) -> None:
    from .parcel import BACKEND

    _serve(lambda: getattr(importlib.import_module(BACKEND), adapter), die_with_parent=True)


def _serve(find_adapter: Callable[[], Any], die_with_parent: bool) -> None:
    if die_with_parent and sys.platform == "linux":
        # A runtime stuck in native code would never notice that its input has closed.
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, _SIGKILL)
    # Runtimes print what they like: keep the real standard output for replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    service = Service(find_adapter)
    # Import the runtime while the caller is still busy. If that fails, the first request says why.
    service.start()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            request, arrays = wire.receive(sys.stdin.buffer)
            reply, arrays = service.answer(request, arrays)
            wire.send(replies, reply, arrays)
            del arrays
            if request["action"] == "unload" and not service.models:
                _give_back_memory()
    # Let delegates release their devices, then skip the interpreter's slow shutdown.
    service.close()
    os._exit(0)


def _give_back_memory() -> None:
    """glibc keeps what a model has freed, which counts as this process's memory while the caller judges."""
    if sys.platform == "linux":
        import ctypes

        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


def _run_file(path: str) -> Any:
    """A backend's file alone, since its package need not be installed for this interpreter."""
    spec: Any = importlib.util.spec_from_file_location("layertap_backend", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
