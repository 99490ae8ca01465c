"""`layertap quant`."""

import contextlib
import sys
from typing import Any

import click

from layertap.cli.options import backend_options, json_option, parallel_options, stateless_input_options
from layertap.cli.output import INTERRUPTED, STATUS, say, write, write_json
from layertap.errors import InputError
from layertap.files import check_writable


@click.command()
@click.argument("model")
@click.option("--float", "float_model", metavar="TWIN", help="The float model that MODEL was quantized from.")
@click.option("-b", "--backend", metavar="NAME", help="The runtime for MODEL. Default: xnnpack, or onnxruntime.")
@stateless_input_options
@click.option("--labels", metavar="FILE", help="Each sample's class: a file, FILE.npz:KEY, or a folder of classes.")
@click.option("--sensitivity", is_flag=True, help="Measure each layer's effect on the output, and what to keep float.")
@parallel_options
@backend_options
@json_option
@click.option("--csv", "csv_path", metavar="PATH", help="Write the layers as CSV; - for standard output.")
@click.option("-v", "--verbose", is_flag=True, help="List every layer.")
def quant(model: str, json_path: str | None, csv_path: str | None, verbose: bool, **options: Any) -> None:
    """Find where a quantized model loses accuracy, and why."""
    from layertap.analysis.quant.survey import quant as run_quant
    from layertap.inputs import source_files
    from layertap.report.quant_csv import as_csv
    from layertap.report.quant_terminal import render

    if json_path and json_path == csv_path:
        raise InputError(f"--json and --csv both go to {json_path}. Give each its own path.")
    sources = source_files([model, *options["inputs"], *filter(None, (options["float_model"], options["labels"]))])
    for path in {json_path, csv_path} - {None, "-"}:
        check_writable(str(path), keep=sources)
    with contextlib.ExitStack() as stack:
        bars: list[Any] = []

        def progress(done: int, total: int) -> None:
            if not bars:
                bars.append(stack.enter_context(click.progressbar(length=total, file=sys.stderr, show_pos=True)))
            bars[0].update(done - bars[0].pos)

        result = run_quant(model, progress=progress if sys.stderr.isatty() else None, **options)
    if "-" not in (json_path, csv_path):
        say(render(result, verbose))
    write_json(json_path, "quant", result)
    if csv_path:
        write(csv_path, as_csv(result))
    raise click.exceptions.Exit(INTERRUPTED if result.interrupted else STATUS[result.verdict])
