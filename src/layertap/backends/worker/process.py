"""A worker process, seen from outside: requests with a time limit, and what it printed when it fails."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from typing import IO, Any, Sequence

from . import wire
from .native_log import as_lines

_PIPE_BYTES, _LOG_BYTES, _LOG_LINES = 2**20, 2**13, 8
_EXIT_SECONDS = 2
# What LiteRT and Arm NN print on every start, and the prompts of a Python elsewhere.
_CHATTER = re.compile(r"INFO:|I0000 |Your ArmNN library instance does not support|>>>$|.*NPU accelerator could not")
#: For `Popen`: Ctrl-C then reaches only the caller, who ends the process.
OWN_GROUP: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


class Process:
    """A process that leads its own group, with pipes to it and a log of its standard error."""

    def __init__(self, command: str | Sequence[str], environment: dict[str, str] | None = None) -> None:
        """A command that is one string goes to the shell."""
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, **(environment or {})},
                **OWN_GROUP,
            )
        except OSError:
            self._log.close()
            raise
        assert self._process.stdin is not None and self._process.stdout is not None
        self.input, self.output = self._process.stdin, self._process.stdout
        self.close = weakref.finalize(self, _stop, self._process, self._log)
        if sys.platform == "linux":
            import fcntl

            for pipe in (self.input, self.output):
                # Python names the constant from 3.10 on.
                with contextlib.suppress(OSError, AttributeError):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    @property
    def alive(self) -> bool:
        return self.close.alive

    def kill(self) -> None:
        kill_group(self._process)

    def finish(self) -> tuple[int, list[str]]:
        """Its exit status and last words, once its pipes have broken."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        printed = self.printed(0)
        self.close()
        return self._process.returncode, printed

    def log_size(self) -> int:
        return self._log.seek(0, os.SEEK_END)

    def printed(self, start: int) -> list[str]:
        """The last lines of its log: many runtimes give their reason only there."""
        self._log.seek(max(start, self.log_size() - _LOG_BYTES))
        lines = (line.strip() for line in as_lines(self._log.read()))
        return [line for line in lines if line and not _CHATTER.match(line)][-_LOG_LINES:]


class Worker(Process):
    def __init__(self, command: Sequence[str], timeout: float, soiled: bool) -> None:
        """In a `soiled` worker, glibc fills new memory with something other than zeros."""
        super().__init__(command, {"OPENBLAS_NUM_THREADS": "1", **({"MALLOC_PERTURB_": "165"} if soiled else {})})
        self._timeout = timeout
        self._end = {"error": "crashed", "reason": "its process has ended; load the model again"}

    def answer(self, request: dict[str, Any], arrays: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
        """If the process ends or hangs, that is this reply's error, and every later one's."""
        if not self.alive:
            return self._end, []
        start = self.log_size() if request["action"] != "version" else 0
        timed_out = threading.Event()

        def give_up() -> None:
            timed_out.set()
            self.kill()

        timer = threading.Timer(self._timeout, give_up)
        timer.daemon = True
        timer.start()
        try:
            wire.send(self.input, request, arrays)
            reply, results = wire.receive(self.output)
        except (EOFError, OSError):
            self._end = self._failure(timed_out.is_set())
            return self._end, []
        except BaseException:
            # Interrupted in mid-message: the pipes are of no more use.
            self.kill()
            self.close()
            raise
        finally:
            timer.cancel()
        if "error" in reply and not reply.get("is_whole"):
            reply["reason"] = "\n".join(dict.fromkeys([*reply["reason"].splitlines(), *self.printed(start)]))
        return reply, results

    def _failure(self, timed_out: bool) -> dict[str, str]:
        status, printed = self.finish()
        if timed_out:
            kind, cause = "hung", f"no answer within {self._timeout:g} s (--timeout sets the limit)"
        elif status < 0:
            kind, cause = "crashed", f"killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            kind, cause = "crashed", f"its process exited with status {status}"
        return {"error": kind, "reason": "\n".join([cause, *printed])}


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """End a process that leads its own group, and anything that it started."""
    with contextlib.suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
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
