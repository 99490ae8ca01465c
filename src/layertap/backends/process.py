"""Running an adapter in a worker process, with a time limit."""

import contextlib
import inspect
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import IO, Any

from layertap.backends.worker import wire
from layertap.base.errors import InputError, RuntimeFailure

# Empty packages stand in for layertap, which this interpreter may lack. The current folder is off the import path.
_BOOTSTRAP = """
import sys, types
sys.path[:] = [entry for entry in sys.path if entry]
top = sys.modules["layertap"] = types.ModuleType("layertap")
top.backends = sys.modules["layertap.backends"] = types.ModuleType("layertap.backends")
top.__path__, top.backends.__path__ = [], [sys.argv[1]]
from layertap.backends.worker.main import main
main(*sys.argv[2:])
"""
_PIPE_BYTES, _LOG_BYTES, _LOG_LINES = 2**20, 2**13, 8
_EXIT_SECONDS = 2
# What LiteRT and Arm NN print on every start.
_CHATTER = re.compile("INFO:|Your ArmNN library instance does not support")


class Worker:
    def __init__(self, backend: str, adapter: type, python: str | None, timeout: float, soiled: bool = False) -> None:
        """In a `soiled` worker, glibc fills new memory with something other than zeros."""
        self._backend, self._timeout = backend, timeout
        self._end = RuntimeFailure(backend, "crashed", "its process has ended; load the model again")
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        # Linux ties a parent-death signal to the thread that started the child, so only the main thread may ask for it.
        tied = "yes" if threading.current_thread() is threading.main_thread() else ""
        arguments = [os.path.dirname(__file__), inspect.getfile(adapter), adapter.__name__, tied]
        command = [python or sys.executable, "-c", _BOOTSTRAP, *arguments]
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **({"MALLOC_PERTURB_": "165"} if soiled else {})},
                start_new_session=True,
            )
        except OSError as error:
            self._log.close()
            raise InputError(
                f"Can't start {python}: {error.strerror}. Give the path of a Python interpreter."
            ) from None
        self.close = weakref.finalize(self, _stop, self._process, self._log)
        if sys.platform == "linux":
            import fcntl

            for pipe in (self._process.stdin, self._process.stdout):
                with contextlib.suppress(OSError):
                    fcntl.fcntl(pipe or -1, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    @property
    def alive(self) -> bool:
        return self.close.alive

    def answer(self, request: dict[str, Any], arrays: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
        if not self.alive:
            raise self._end
        assert self._process.stdin is not None
        start = self._log.seek(0, os.SEEK_END) if request["action"] != "version" else 0
        timed_out = threading.Event()

        def give_up() -> None:
            timed_out.set()
            kill_group(self._process)

        timer = threading.Timer(self._timeout, give_up)
        timer.daemon = True
        timer.start()
        try:
            wire.send(self._process.stdin, request, arrays)
            reply, results = wire.receive(self._process.stdout)
        except (EOFError, OSError):
            raise self._failure(timed_out.is_set()) from None
        except BaseException:
            # Interrupted in mid-message: the pipes are of no more use.
            kill_group(self._process)
            self.close()
            raise
        finally:
            timer.cancel()
        if "error" in reply:
            reply["reason"] = "\n".join(dict.fromkeys([*reply["reason"].splitlines(), *self._printed(start)]))
        return reply, results

    def _failure(self, timed_out: bool) -> RuntimeFailure:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        printed = self._printed(0)
        self.close()
        status = self._process.returncode
        if timed_out:
            kind, cause = "hung", f"no answer within {self._timeout:g} s (--timeout sets the limit)"
        elif status < 0:
            kind, cause = "crashed", f"killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            kind, cause = "crashed", f"its process exited with status {status}"
        self._end = RuntimeFailure(self._backend, kind, "\n".join([cause, *printed]))
        return self._end

    def _printed(self, start: int) -> list[str]:
        """The last lines that the runtime printed: many give their reason only there."""
        self._log.seek(max(start, self._log.seek(0, os.SEEK_END) - _LOG_BYTES))
        lines = (line.strip() for line in self._log.read().decode(errors="replace").splitlines())
        return [line for line in lines if line and not _CHATTER.match(line)][-_LOG_LINES:]


def kill_group(process: "subprocess.Popen[bytes]") -> None:
    """End a process that leads its own group, and anything that it started."""
    with contextlib.suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()


def _stop(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    assert process.stdin is not None and process.stdout is not None
    with contextlib.suppress(OSError):
        process.stdin.close()
    # Reading to the end notices the exit at once, where a timed wait would poll for it.
    reader = threading.Thread(target=process.stdout.read, daemon=True)
    with contextlib.suppress(RuntimeError):  # No thread can start while the interpreter shuts down.
        reader.start()
        reader.join(_EXIT_SECONDS)
    kill_group(process)
    process.wait()
    process.stdout.close()
    log.close()
