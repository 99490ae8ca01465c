"""`layertap backends`."""

import contextlib

import click

from layertap.backends.base import Backend
from layertap.backends.catalog import broken, entries, open_backend
from layertap.base.errors import InputError, RuntimeFailure
from layertap.cli.options import worker_options
from layertap.cli.output import say
from layertap.report.text import plain, table


@click.command()
@worker_options
def backends(python: str | None, remote: str | None, timeout: float) -> None:
    """List the backends, their versions, and how to get the rest."""
    with contextlib.ExitStack() as stack:
        # All workers start before any is asked. Backends with one adapter and one package share the answer.
        runtimes = {entry.name: (entry.adapter or entry.name, entry.package) for entry in entries()}
        started = {}
        for name, runtime in runtimes.items():
            if runtime not in started:
                started[runtime] = stack.enter_context(open_backend(name, python, timeout, remote=remote))
        versions = {runtime: _version(backend) for runtime, backend in started.items()}
    rows = [
        [entry.name, entry.summary, versions[runtimes[entry.name]] or f"not installed: {entry.install}"]
        for entry in entries()
    ]
    rows += [[plain(name), "", f"broken: {plain(reason)}"] for name, reason in broken().items()]
    say("\n".join(table(["backend", "what it is", "version"], rows)))


def _version(backend: Backend) -> str | None:
    """None if its runtime is not installed."""
    try:
        return plain(backend.version())
    except InputError:
        return None
    except RuntimeFailure as failure:
        return f"broken: {plain(failure.reason.splitlines()[0])}"
