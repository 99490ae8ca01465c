"""Starting a worker process on this machine."""

import inspect
import os
import sys
import threading

from layertap.backends.worker.process import Worker
from layertap.base.errors import InputError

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


def start_worker(adapter: type, python: str | None, timeout: float, soiled: bool) -> Worker:
    # Linux ties a parent-death signal to the thread that started the child, so only the main thread may ask for it.
    tied = "yes" if threading.current_thread() is threading.main_thread() else ""
    arguments = [os.path.dirname(__file__), inspect.getfile(adapter), adapter.__name__, tied]
    try:
        return Worker([python or sys.executable, "-c", _BOOTSTRAP, *arguments], timeout, soiled)
    except OSError as error:
        raise InputError(f"Can't start {python}: {error.strerror}. Give the path of a Python interpreter.") from None
