"""`layertap info`."""

import click

from layertap.backends.catalog import entry, readers, require_reader
from layertap.base.files import check_writable
from layertap.cli.help import GroupedCommand
from layertap.cli.options import json_option, signature_option, worker_options
from layertap.cli.output import say, write_json


@click.command(cls=GroupedCommand)
@click.argument("model")
@click.option(
    "-b",
    "--backend",
    "backends",
    metavar="B1,B2",
    help="The backends to ask. Default: all that read it and need no device.",
)
@signature_option
@worker_options
@json_option
def info(
    model: str,
    backends: str | None,
    signature: str | None,
    python: str | None,
    remote: str | None,
    timeout: float,
    json_path: str | None,
) -> None:
    """Summarize a model, and ask each backend which of its operations it supports."""
    from layertap import models
    from layertap.commands.info import info as summarize
    from layertap.report.terminal.info import render
    from layertap.runtime.runtime import Runtime

    if json_path not in (None, "-"):
        check_writable(json_path, keep=[model])
    graph = models.load(model, signature)
    names = (
        backends.split(",")
        if backends
        else [name for name in readers(graph.format) if not entry(name).internals.only_by_name]
    )
    for name in names:
        require_reader([name], graph.format)
    with Runtime(python=python, timeout=timeout, remote=remote) as runtime:
        result = summarize(graph, model, names, runtime)
    if json_path != "-":
        say(render(result))
    write_json(json_path, "info", result)
