"""`layertap diff`."""

from typing import Any

import click

from layertap.cli.help import GroupedCommand
from layertap.cli.options import stateless_input_options
from layertap.cli.output import STATUS
from layertap.cli.progress import progress
from layertap.cli.reports import Reports, report_options


@click.command(cls=GroupedCommand)
@click.argument("source")
@click.argument("converted")
@stateless_input_options
@report_options
def diff(source: str, converted: str, **options: Any) -> None:
    """Name the layers where a conversion changed the model.

    SOURCE is a model, or an .npz of its run. -i is in the source's names and layout.
    """
    from layertap.commands.diff.command import diff as run_diff
    from layertap.inputs import source_files
    from layertap.report.terminal.diff import render

    reports = Reports("diff", options)
    reports.check_paths([source, converted, *source_files(options["inputs"])])
    with progress("Reading the models") as tell:
        result = run_diff(source, converted, details=reports.details, progress=tell, **options)
    reports.write(result, render)
    raise click.exceptions.Exit(STATUS[result.verdict])
