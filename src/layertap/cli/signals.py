"""The ways in which the command's process is ended from outside."""

import ctypes
import os
import signal

from layertap.base.mapped import CHANGED
from layertap.cli.output import BAD_USAGE


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _on_bus_error(_: int) -> None:
    os.write(2, f"Error: A model, its weights or a data file {CHANGED}\n".encode())
    os._exit(BAD_USAGE)


def handle_signals() -> None:
    # A CI server's way to stop a job cleans up as Ctrl-C does, and so does a closed terminal, unless under nohup.
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    if os.name == "posix":
        # A mapped file was cut short. A handler of Python's own would return to the same read, for ever.
        ctypes.CDLL(None).signal(signal.SIGBUS, _on_bus_error)
