"""`layertap backends`."""

import contextlib

import click

from layertap.backends.catalog import CATALOG, open_backend
from layertap.base.errors import InputError, RuntimeFailure
from layertap.cli.options import worker_options
from layertap.cli.output import say
from layertap.report.text import plain, table


@click.command()
@worker_options
def backends(python: str | None, timeout: float) -> None:
    """List the backends, their versions, and how to get the rest."""
    versions: dict[str | None, str | None] = {}
    with contextlib.ExitStack() as stack:
        one_each = {entry.adapter or entry.name: entry.name for entry in CATALOG.values()}
        started = {
            adapter: stack.enter_context(open_backend(name, python, timeout)) for adapter, name in one_each.items()
        }
        for adapter, backend in started.items():
            try:
                versions[adapter] = plain(backend.version())
            except InputError:
                versions[adapter] = None
            except RuntimeFailure as failure:
                versions[adapter] = f"broken: {plain(failure.reason.splitlines()[0])}"
    rows = [
        [each.name, each.summary, versions[each.adapter or each.name] or f"not installed: {each.install}"]
        for each in CATALOG.values()
    ]
    say("\n".join(table(["backend", "what it is", "version"], rows)))
