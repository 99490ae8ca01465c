"""`layertap check`."""

from typing import Any

import click

from layertap.backends.catalog import open_backend
from layertap.cli.options import backend_options, input_options, json_option, precision_options
from layertap.cli.output import STATUS, say, write_json
from layertap.files import check_writable


@click.command()
@click.argument("model")
@click.option("-b", "--backend", default="xnnpack", show_default=True, metavar="NAME", help="The runtime to check.")
@input_options
@backend_options
@precision_options
@click.option("--steps", type=float, help="Allow this many steps on every quantized tensor.")
@click.option("--atol", type=float, help="Allow atol + rtol * |exact| on every float tensor.")
@click.option("--rtol", type=float, help="See --atol.")
@json_option
@click.option("-v", "--verbose", is_flag=True, help="List every layer.")
def check(model: str, backend: str, json_path: str | None, verbose: bool, **options: Any) -> None:
    """Name every layer that a runtime computes wrongly."""
    # The worker loads its runtime while this process loads NumPy.
    with open_backend(backend, options["python"], options["timeout"]) as suspect:
        from layertap.analysis.check import check as run_check
        from layertap.inputs.samples import source_files
        from layertap.report.check_terminal import render

        if json_path not in (None, "-"):
            check_writable(json_path, keep=[model, *source_files(options["inputs"])])
        result = run_check(model, suspect, **options)
    if json_path != "-":
        say(render(result, verbose))
    write_json(json_path, "check", result)
    raise click.exceptions.Exit(STATUS[result.verdict])
