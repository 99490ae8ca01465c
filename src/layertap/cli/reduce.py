"""`layertap reduce`."""

import contextlib
from typing import Any

import click

from layertap.backends.catalog import open_backend
from layertap.base.files import check_writable
from layertap.base.model_formats import default_backend
from layertap.cli.help import GroupedCommand
from layertap.cli.options import (
    backend_options,
    input_options,
    json_option,
    map_option,
    suspect_option,
    tolerance_options,
)
from layertap.cli.output import FINE, INCOMPLETE, say, write_json


@click.command(cls=GroupedCommand)
@click.argument("model")
@suspect_option
@click.option("--observed", metavar="DUMP", help="Cut the faults out of this recording instead of running a backend.")
@map_option
@click.option("-o", "--output", "folder", required=True, metavar="DIR", help="Where to put a folder for each finding.")
@click.option("--scramble", is_flag=True, help="Replace weights and names, if the fault survives that.")
@input_options
@backend_options
@tolerance_options
@json_option
def reduce(model: str, backend: str | None, json_path: str | None, **options: Any) -> None:
    """Cut a model down to what shows each fault, with a script for a bug report."""
    name = backend or default_backend(model)
    with (
        open_backend(name, options["python"], options["timeout"], remote=options["remote"])
        if options["observed"] is None
        else contextlib.nullcontext(backend) as suspect
    ):
        from layertap.commands.reduce.command import reduce as run_reduce
        from layertap.inputs import source_files
        from layertap.report.terminal.reduce import render

        if json_path not in (None, "-"):
            recordings = filter(None, (options["observed"], options["map"]))
            check_writable(json_path, keep=[model, *recordings, *source_files(options["inputs"])])
        result = run_reduce(model, suspect, **options)
    if json_path != "-":
        say(render(result))
    write_json(json_path, "reduce", result)
    raise click.exceptions.Exit(FINE if any(each.folder for each in result.reproducers) else INCOMPLETE)
