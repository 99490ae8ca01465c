"""`layertap fix`."""

import os
import sys
from typing import Any

import click

from layertap.base.errors import InputError
from layertap.base.files import check_writable
from layertap.cli.help import GroupedCommand
from layertap.cli.next_step import proof_step
from layertap.cli.options import backend_options, json_option, map_option, stateless_input_options
from layertap.cli.output import FINDING, FINE, INCOMPLETE, INTERRUPTED, complain, say, write_json

_STATUS = {"fixed": FINE, "improved": FINDING, "unchanged": INCOMPLETE}


@click.command(cls=GroupedCommand)
@click.argument("model")
@click.option("--float", "float_model", metavar="TWIN", help="The float model that MODEL was quantized from.")
@click.option("--fp16", is_flag=True, help="Make a float32 ONNX model float16, but for what must stay float32.")
@click.option("-o", "--output", required=True, metavar="PATH", help="Where to write the mended model.")
@click.option("--target", type=float, metavar="DB", help="The SQNR for every output. Default: 20, or 40 with --fp16.")
@click.option("--integer-only", is_flag=True, help="Add no float layer, for microcontrollers and NPUs.")
@click.option(
    "-b",
    "--backend",
    metavar="NAME",
    help="The runtime to mend it for, or prove it on. Default: xnnpack, or onnxruntime.",
)
@click.option("--observed", metavar="DUMP", help="Rewrite the layers that are wrong in this recording of a device.")
@map_option
@stateless_input_options
@click.option("--labels", metavar="FILE", help="Each sample's class: a file, FILE.npz:KEY, or a folder of classes.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Share the samples among N processes.")
@backend_options
@json_option
@click.option("-v", "--verbose", is_flag=True, help="List every change.")
def fix(model: str, json_path: str | None, verbose: bool, **options: Any) -> None:
    """Write a model that works, and prove it by running it.

    With --float it mends the quantization, and with --fp16 it makes the model float16. With neither, it rewrites the
    layers that the runtime gets wrong.

    Exit status: 0 the written model meets the target, 1 it is better but falls short, 3 nothing was written.
    """
    from layertap.commands.fix.command import fix as run_fix
    from layertap.inputs import source_files
    from layertap.report.terminal.fix import render

    if json_path not in (None, "-"):
        if os.path.realpath(json_path) == os.path.realpath(options["output"]):
            raise InputError(f"-o and --json both go to {json_path}. Give each its own path.")
        given = [
            model,
            *options["inputs"],
            *filter(None, (options[name] for name in ("float_model", "labels", "observed", "map"))),
        ]
        check_writable(json_path, source_files(given))
    try:
        result = run_fix(model, progress=_show if sys.stderr.isatty() else None, **options)
    except KeyboardInterrupt:
        complain("Interrupted. Nothing was written.")
        raise click.exceptions.Exit(INTERRUPTED) from None
    if result.output and not result.proved:
        result.next_step = proof_step(result.output, click.get_current_context())
    write_json(json_path, "fix", result)
    if json_path != "-":
        say(render(result, verbose))
    raise click.exceptions.Exit(_STATUS[result.verdict])


def _show(stage: str) -> None:
    say(f"{stage} ...", err=True)
