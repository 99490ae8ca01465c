"""`layertap quant`."""

import contextlib
import sys
from typing import Any

import click

from layertap.cli.help import GroupedCommand
from layertap.cli.options import backend_options, parallel_options, stateless_input_options
from layertap.cli.output import INTERRUPTED, STATUS, is_quiet
from layertap.cli.reports import Reports, report_options


@click.command(cls=GroupedCommand)
@click.argument("model")
@click.option("--float", "float_model", metavar="TWIN", help="The float model that MODEL was quantized from.")
@click.option("-b", "--backend", metavar="NAME", help="The runtime for MODEL. Default: xnnpack, or onnxruntime.")
@stateless_input_options
@click.option("--labels", metavar="FILE", help="Each sample's class: a file, FILE.npz:KEY, or a folder of classes.")
@click.option("--sensitivity", is_flag=True, help="Measure each layer's effect on the output, and what to keep float.")
@parallel_options
@backend_options
@report_options
@click.option("--csv", "csv_path", metavar="PATH", help="Write the layers as CSV; - for standard output.")
def quant(model: str, **options: Any) -> None:
    """Find where a quantized model loses accuracy, and why."""
    from layertap.commands.quant.command import quant as run_quant
    from layertap.inputs import source_files
    from layertap.report.terminal.quant import render

    reports = Reports("quant", options)
    reports.check_paths(
        source_files([model, *options["inputs"], *filter(None, (options["float_model"], options["labels"]))])
    )
    with contextlib.ExitStack() as stack:
        bars: list[Any] = []

        def progress(done: int, total: int) -> None:
            if not bars:
                bars.append(stack.enter_context(click.progressbar(length=total, file=sys.stderr, show_pos=True)))
            bars[0].update(done - bars[0].pos)

        result = run_quant(
            model,
            progress=progress if sys.stderr.isatty() and not is_quiet() else None,
            details=reports.details,
            **options,
        )
    reports.write(result, render)
    raise click.exceptions.Exit(INTERRUPTED if result.interrupted else STATUS[result.verdict])
