"""Work that goes on beside the caller's."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def started(work: Callable[[], Result], beside: bool = True) -> Future[Result]:
    """Unlike an executor's, its thread doesn't keep an interrupted process alive. Without `beside`, it is done now."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # `result` raises it, in the thread that can report it.
            future.set_exception(error)

    if beside:
        threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    else:
        run()
    return future
