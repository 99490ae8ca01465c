"""`layertap check`."""

import contextlib
from typing import Any

import click

from layertap.backends.catalog import open_backend
from layertap.base.model_formats import default_backend
from layertap.cli.help import GroupedCommand
from layertap.cli.next_step import next_step
from layertap.cli.options import (
    backend_options,
    input_options,
    layers_option,
    map_option,
    parallel_options,
    precision_options,
    size_in_bytes,
    suspect_option,
    tolerance_options,
)
from layertap.cli.output import STATUS
from layertap.cli.progress import progress
from layertap.cli.reports import Reports, report_options
from layertap.report.text import next_lines


@click.command(cls=GroupedCommand)
@click.argument("model")
@suspect_option
@click.option("--observed", metavar="DUMP", help="Judge this recording of a device instead of running a backend.")
@map_option
@click.option(
    "--source", metavar="MODEL", help="What MODEL was converted from: judge the conversion and quantization too."
)
@layers_option
@click.option(
    "--max-memory", callback=size_in_bytes, metavar="BYTES", help="Check in parts whose activations fit, such as 2G."
)
@input_options
@backend_options
@precision_options
@tolerance_options
@parallel_options
@report_options
def check(model: str, backend: str | None, **options: Any) -> None:
    """Name every layer that a runtime computes wrongly."""
    # The worker loads its runtime while this process loads NumPy.
    name, live = backend or default_backend(model), options["observed"] is None
    live &= options["jobs"] in (None, 1) and not options["scheduler"]
    with (
        open_backend(name, options["python"], options["timeout"], remote=options["remote"])
        if live
        else contextlib.nullcontext(backend) as suspect
    ):
        from layertap.commands.check.command import check as run_check
        from layertap.inputs import source_files
        from layertap.report.terminal.blame import render

        reports = Reports("check", options)
        reports.check_paths(
            [
                model,
                *filter(None, (options["observed"], options["map"], options["source"])),
                *source_files(options["inputs"]),
            ]
        )
        with progress("Reading the model") as tell:
            result = run_check(model, suspect, details=reports.details, progress=tell, **options)
    if result.verdict != "ok":
        result.next_step = next_step(result, click.get_current_context())
    reports.write(result, lambda *arguments: "\n".join([render(*arguments), *next_lines(result.next_step)]))
    raise click.exceptions.Exit(STATUS[result.verdict])
