"""`layertap sweep`."""

from typing import Any

import click

from layertap.backends.catalog import PROBE_TIMEOUT, open_backend
from layertap.cli.help import GroupedCommand
from layertap.cli.options import (
    input_option,
    parallel_options,
    runtime_option,
    shape_option,
    signature_option,
    worker_options_with,
)
from layertap.cli.output import INTERRUPTED, STATUS
from layertap.cli.progress import progress
from layertap.cli.reports import Reports, file_options


@click.command(cls=GroupedCommand)
@click.option("-b", "--backend", required=True, metavar="NAME", help="The runtime to probe.")
@click.option("--seconds", type=float, metavar="N", help="How long to go on. Default: 60, unless --probes is given.")
@click.option("--probes", type=int, metavar="N", help="Stop after so many probes, the same ones in every run.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seed of the probes.")
@click.option("--operators", metavar="A,B", help="Probe only these, alone and in chains.")
@click.option("--format", type=click.Choice(["tflite", "onnx"]), help="Only this one, if the runtime reads both.")
@click.option("--like", metavar="MODEL", help="Probe this model's own layers, on harder inputs.")
@input_option
@shape_option
@signature_option
@click.option("--known", metavar="FILE", help="An earlier sweep's JSON. Only faults that it lacks fail this one.")
@click.option("-o", "--output", metavar="DIR", help="Where to put a reproducer for each finding.")
@runtime_option
@worker_options_with(PROBE_TIMEOUT)
@parallel_options
@file_options
@click.option("-v", "--verbose", is_flag=True, help="List every operator.")
def sweep(backend: str, **options: Any) -> None:
    """Find a runtime's faults with generated models.

    With --like, -i and --shape settle the model's shapes and indices.
    """
    reports = Reports("sweep", options)
    with open_backend(backend, options["python"], options["timeout"], remote=options["remote"]) as suspect:
        from layertap.commands.sweep.command import sweep as run_sweep
        from layertap.inputs import source_files
        from layertap.report.terminal.sweep import render

        reports.check_paths([*filter(None, [options["like"]]), *source_files(options["inputs"])])
        with progress("Starting") as tell:
            result = run_sweep(suspect, progress=tell, **options)
    reports.write(result, render)
    raise click.exceptions.Exit(INTERRUPTED if result.interrupted else STATUS[result.verdict])
