"""A worker on another machine, behind a command such as `ssh pi python3`. `worker/relay.py` is its far end."""

import contextlib
import inspect
import threading
import time
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layertap.backends.worker import parcel, wire
from layertap.backends.worker.process import Process
from layertap.base.errors import LinkError

if TYPE_CHECKING:
    from layertap.backends.sent_once import Store

# A prompt reads one line and leaves the pipe open. No argument needs quotes, which ssh would strip and docker not.
_PROMPT = "-q -u -i"
#: How much longer than the runtime's own limit the link may be silent.
_GRACE_SECONDS = 15.0
_STEP = 2**16
#: A terminal would cut the parcel's line short, so this one goes first.
_IN_A_TERMINAL = 64
_REFUSE_A_TERMINAL = b'_ = __import__("os").isatty(0) and __import__("os")._exit(%d)\n' % _IN_A_TERMINAL
_ADVICE = (
    "It must start Python 3.8 or later, end with that interpreter's name, ask for no password, and pass on its input: "
    "'ssh pi python3', or 'docker exec -i box python3'"
)


class RemoteWorker:
    """It answers as a `Worker` does. A request's `files` are contents by name, and its `path` is one of the names."""

    def __init__(self, command: str, adapter: type, timeout: float, soiled: bool) -> None:
        self._command, self._timeout = command, timeout
        self._parcel = parcel.pack(
            _sources(adapter), "layertap.backends.worker.relay", [adapter.__name__, timeout, soiled]
        )
        self._process = Process(f"{command} {_PROMPT}")
        self._pipes = _Pipes(self._process)
        self._store: Store | None = None
        self._has_answered = False
        self._lost: LinkError | None = None
        self._end: dict[str, Any] = {"error": "crashed", "reason": "its process has ended; load the model again"}

    @property
    def alive(self) -> bool:
        return self._process.alive

    def close(self) -> None:
        self._process.close()

    def answer(self, request: dict[str, Any], arrays: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
        if self._lost:
            raise self._lost
        if not self.alive:
            return self._end, []
        if not self._has_answered:
            with self._watched(self._timeout):
                self._pipes.write(_REFUSE_A_TERMINAL + self._parcel)
                self._pipes.flush()
                wire.receive(self._pipes)
            self._has_answered = True
        if "files" in request:
            from layertap.backends.sent_once import Store

            self._store = self._store or Store()
            places, size, new = self._store.pack(request["files"])
            request, arrays = {**request, "files": places, "store_size": size}, [*arrays, new]
        with self._watched(request.get("timeout", self._timeout) + _GRACE_SECONDS):
            wire.send(self._pipes, request, arrays)
            reply, results = wire.receive(self._pipes)
        if reply.get("error") in ("crashed", "hung", "disk"):
            self._end = reply
            self.close()
        return reply, results

    @contextlib.contextmanager
    def _watched(self, limit: float) -> Iterator[None]:
        """A slow link may take as long as it likes, but not be silent for more than `limit` seconds."""
        done, silent = threading.Event(), threading.Event()

        def watch() -> None:
            while not done.wait(self._pipes.moved + limit - time.monotonic()):
                if time.monotonic() >= self._pipes.moved + limit:
                    silent.set()
                    self._process.kill()
                    return

        self._pipes.moved = time.monotonic()
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        except (EOFError, OSError, ValueError):
            self._lost = self._link_error(limit if silent.is_set() else None)
            raise self._lost from None
        except BaseException:
            # Interrupted in mid-message. The far end tidies up when its input closes.
            self.close()
            raise
        finally:
            done.set()

    def _link_error(self, silent_for: float | None) -> LinkError:
        status, printed = self._process.finish()
        what = f"it ended with status {status}" if silent_for is None else f"it was silent for {silent_for:g} s"
        said = "".join(f"\n  {line.removeprefix('>>> ')[:300]}" for line in printed[-3:])
        if status == _IN_A_TERMINAL:
            return LinkError(f"--remote {self._command!r} starts a terminal, which garbles data. Leave out its -t.")
        if self._has_answered:
            message = f"The link to {self._command!r} was lost: {what}. That says nothing about the model; run again."
        else:
            message = f"No Python answered behind --remote {self._command!r}: {what}. {_ADVICE}."
        return LinkError(message + (said and f" It printed:{said}"), was_up=self._has_answered)


class _Pipes:
    """A process's two pipes as one stream, which notes when bytes last moved."""

    def __init__(self, process: Process) -> None:
        self._process, self.moved = process, time.monotonic()

    def write(self, data: Any) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _STEP):
            self._process.input.write(view[start : start + _STEP])
            self.moved = time.monotonic()

    def flush(self) -> None:
        self._process.input.flush()

    def readline(self) -> bytes:
        """A banner that never ends is no sign of life."""
        return self._process.output.readline()

    def readinto(self, view: memoryview) -> int:
        output: Any = self._process.output
        got = 0
        while got < len(view) and (more := output.readinto(view[got : got + _STEP])):
            got, self.moved = got + more, time.monotonic()
        return got

    def read(self, size: int) -> bytes:
        room = bytearray(size)
        return bytes(room[: self.readinto(memoryview(room))])


def _sources(adapter: type) -> dict[str, str]:
    """All that the worker may import, by module."""
    here = Path(__file__).parent
    files = [here / "plugin.py", *here.glob("worker/[!_.]*.py"), *here.glob("builtin/[!_.]*.py")]
    paths = {".".join(["layertap.backends", *file.relative_to(here).with_suffix("").parts]): file for file in files}
    sources = {}
    for name, path in {**paths, parcel.BACKEND: Path(inspect.getfile(adapter))}.items():
        with tokenize.open(path) as stream:
            sources[name] = stream.read()
    return sources
