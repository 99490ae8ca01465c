"""`layertap compare`."""

from typing import Any

import click

from layertap.cli.dump_context import dump_context, model_for_dump_options
from layertap.cli.help import GroupedCommand
from layertap.cli.output import STATUS
from layertap.cli.reports import Reports, report_options


@click.command(cls=GroupedCommand)
@click.argument("a")
@click.argument("b")
@model_for_dump_options
@click.option("--steps", type=float, help="Let integers differ by this much. Default: 1.")
@click.option("--atol", type=float, help="Let floats differ by atol + rtol * |A|. Default: 1e-4 of the tensor's peak.")
@click.option("--rtol", type=float, help="See --atol.")
@report_options
def compare(a: str, b: str, **options: Any) -> None:
    """Compare two dumps. With --model, tell ordinary rounding from a fault."""
    from layertap.commands.compare.command import compare as run_compare
    from layertap.judging.measure import Tolerance
    from layertap.report.terminal.compare import render

    graph, given, mapping, sources = dump_context(options)
    reports, tolerance = Reports("compare", options), Tolerance(options["atol"], options["rtol"], options["steps"])
    reports.check_paths([a, b, *sources])
    result = run_compare(a, b, graph, given, mapping, tolerance, reports.details)
    reports.write(result, render)
    raise click.exceptions.Exit(STATUS[result.verdict])
