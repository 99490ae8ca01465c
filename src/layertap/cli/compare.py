"""`layertap compare`."""

from typing import Any

import click

from layertap.cli.dump_context import dump_context, model_for_dump_options
from layertap.cli.options import json_option
from layertap.cli.output import STATUS, say, write_json
from layertap.files import check_writable


@click.command()
@click.argument("a")
@click.argument("b")
@model_for_dump_options
@click.option("--steps", type=float, help="Let integers differ by this much. Default: 1.")
@click.option("--atol", type=float, help="Let floats differ by atol + rtol * |A|. Default: 1e-4 of the tensor's peak.")
@click.option("--rtol", type=float, help="See --atol.")
@json_option
@click.option("-v", "--verbose", is_flag=True, help="List every tensor.")
def compare(a: str, b: str, json_path: str | None, verbose: bool, **options: Any) -> None:
    """Compare two dumps. With --model, tell ordinary rounding from a fault."""
    from layertap.analysis.compare import compare as run_compare
    from layertap.analysis.measure import Tolerance
    from layertap.report.compare_terminal import render

    graph, given, mapping, sources = dump_context(options)
    if json_path not in (None, "-"):
        check_writable(json_path, keep=[a, b, *sources])
    result = run_compare(a, b, graph, given, mapping, Tolerance(options["atol"], options["rtol"], options["steps"]))
    if json_path != "-":
        say(render(result, verbose))
    write_json(json_path, "compare", result)
    raise click.exceptions.Exit(STATUS[result.verdict])
