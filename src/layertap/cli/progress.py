"""Telling what a long command is doing, on the standard error."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

import click

from layertap.cli.output import is_quiet

#: Seconds before the first word, and then between words: on a terminal, and in a log.
_PATIENCE, _ON_A_TERMINAL, _IN_A_LOG = 2.0, 0.2, 10.0
_CLEAR_LINE = "\r\x1b[K"


@contextlib.contextmanager
def progress(doing: str) -> Iterator[Callable[[str], object] | None]:
    """Gives the function to tell it to. A thread does the showing, since a runtime may be silent for minutes."""
    if is_quiet():
        yield None
        return
    latest, done, is_terminal = [doing], threading.Event(), sys.stderr.isatty()

    def tell(doing: str) -> None:
        latest[0] = doing

    def show() -> None:
        if done.wait(_PATIENCE):
            return
        with contextlib.suppress(OSError):
            while not done.is_set():
                click.echo(f"{_CLEAR_LINE if is_terminal else ''}{latest[0]}...", err=True, nl=not is_terminal)
                done.wait(_ON_A_TERMINAL if is_terminal else _IN_A_LOG)
            if is_terminal:
                click.echo(_CLEAR_LINE, err=True, nl=False)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield tell
    finally:
        done.set()
        thread.join()
