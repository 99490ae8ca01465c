"""The far end of `--remote`: it starts a worker there, gives it files, and outlives it.

So a runtime's crash or hang comes back as a reply, and silence can only mean that the link is lost.
"""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import sys
import tempfile
import threading
from typing import Any

from . import parcel, script, wire
from .process import Worker

_READ_PARCEL = "import sys; exec(sys.stdin.buffer.readline())"
Message = Any


def from_parcel(sources: dict[str, str], adapter: str, timeout: float, soiled: bool) -> None:
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    worker = Worker([sys.executable, "-c", _READ_PARCEL], timeout, soiled)
    with contextlib.closing(_Relay(worker)) as relay, contextlib.suppress(BrokenPipeError, KeyboardInterrupt):
        worker.input.write(parcel.pack(sources, "layertap.backends.worker.main", [adapter]))
        worker.input.flush()
        wire.send(sys.stdout.buffer, {})
        requests: queue.Queue[Message] = queue.Queue()
        threading.Thread(target=_listen, args=(requests, relay), daemon=True).start()
        for request, arrays in iter(requests.get, None):
            wire.send(sys.stdout.buffer, *relay.answer(request, arrays))
    os._exit(0)


def _listen(requests: queue.Queue[Message], relay: _Relay) -> None:
    """In a thread, so that a runtime that is still busy stops when the caller has gone."""
    try:
        with contextlib.suppress(EOFError):
            while True:
                requests.put(wire.receive(sys.stdin.buffer))
    finally:
        relay.interrupt()
        requests.put(None)


class _Relay:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._is_busy = worker, False
        #: Every piece of a file that has come, once. It has no name, so nothing of it can be left behind.
        self._store = tempfile.TemporaryFile()  # noqa: SIM115
        #: The folders that loaded models still read, by handle.
        self._kept: dict[int, contextlib.ExitStack] = {}

    def answer(self, request: dict[str, Any], arrays: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        self._is_busy = True
        try:
            with contextlib.ExitStack() as stack:
                return self._answer(request, arrays, stack)
        except OSError as error:
            return {"error": "disk", "reason": error.strerror or str(error), "folder": tempfile.gettempdir()}, []
        finally:
            self._is_busy = False

    def _answer(
        self, request: dict[str, Any], arrays: list[Any], stack: contextlib.ExitStack
    ) -> tuple[dict[str, Any], list[Any]]:
        action = request["action"]
        if action == "unload" and request["handle"] in self._kept:
            stack.push(self._kept.pop(request["handle"]))
        if action not in ("load", "script", "optimized_model"):
            return self._worker.answer(request, arrays)
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="layertap-"))
        if action == "optimized_model":
            return self._worker.answer({**request, "scratch": folder}, arrays)
        files = self._unpacked(request.pop("files"), request.pop("store_size"), arrays.pop())
        if action == "load" and request["path"] is None:
            arrays.append(files.popitem()[1])
        while files:
            name, content = files.popitem()
            with open(os.path.join(folder, name), "wb") as stream:
                stream.write(content)
        if action == "script":
            return script.run(sys.executable, folder, request["timeout"]), []
        request["facts"]["scratch"] = folder
        request["path"] = request["path"] and os.path.join(folder, request["path"])
        reply, results = self._worker.answer(request, arrays)
        if request["keep"] and "error" not in reply:
            self._kept[request["handle"]] = stack.pop_all()
        return reply, results

    def _unpacked(self, files: dict[str, Any], store_size: int, new: bytes) -> dict[str, bytes]:
        """Each file is a list of places in the store, which first gets the `new` bytes from `store_size` on."""
        self._store.truncate(self._store.seek(store_size))
        self._store.write(new)
        return {name: b"".join(self._read(*place) for place in places) for name, places in files.items()}

    def _read(self, start: int, end: int) -> bytes:
        self._store.seek(start)
        return self._store.read(end - start)

    def interrupt(self) -> None:
        if self._is_busy:
            self._worker.kill()

    def close(self) -> None:
        self._worker.close()
        while self._kept:
            self._kept.popitem()[1].close()
