"""Where results and complaints go, and the exit statuses."""

import os
import sys

import click

from layertap.base.files import atomic_write
from layertap.report.text import plain

FINE, FINDING, BAD_USAGE, INCOMPLETE, OUR_BUG, INTERRUPTED, CLOSED_PIPE = 0, 1, 2, 3, 70, 130, 141
STATUS = {"ok": FINE, "fault": FINDING, "incomplete": INCOMPLETE}


def say(text: str, err: bool = False) -> None:
    if not is_quiet():
        _print(text, err)


def is_quiet() -> bool:
    return bool(click.get_current_context().meta.get("quiet"))


def complain(text: str) -> None:
    _print("\n".join(map(plain, text.splitlines())), err=True)


def _print(text: str, err: bool) -> None:
    """Whatever characters the terminal lacks."""
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    text = click.unstyle(text) if os.environ.get("NO_COLOR") else text
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def write(path: str, text: str) -> None:
    """`-` is the standard output. It gets the file's own bytes, whatever its encoding."""
    if path == "-":
        click.echo(text.encode(), nl=False)
    else:
        with atomic_write(path) as stream:
            stream.write(text.encode())


def write_json(path: str | None, command: str, result: object) -> None:
    if path:
        from layertap.report.exports.json import as_json

        write(path, as_json(command, result))
