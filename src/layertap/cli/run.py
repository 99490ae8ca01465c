"""`layertap run`."""

import contextlib
from types import SimpleNamespace
from typing import Any

import click

from layertap.backends.base import Backend
from layertap.backends.catalog import entry, open_backend
from layertap.base.errors import InputError
from layertap.base.files import check_writable
from layertap.base.model_formats import default_backend
from layertap.cli.help import GroupedCommand
from layertap.cli.options import backend_options, dump_format_option, input_options, json_option, precision_options
from layertap.cli.output import STATUS, complain, say, write, write_json

_TEMPORARY = "\0"
_MOST_WARNINGS = 10


@click.command(cls=GroupedCommand)
@click.argument("model", required=False)
@click.option("--nnpackage", metavar="PATH", help="An nnpackage, in place of MODEL.")
@click.option(
    "-b", "--backend", "backends", metavar="B1,B2", help="Backends, best first. Default: xnnpack, or onnxruntime."
)
@input_options
@backend_options
@precision_options
@click.option("--simplify", is_flag=True, help="Cancel and merge permutes and reshapes, and fold pads.")
@click.option(
    "--shape-inference",
    type=click.Choice(["validate", "infer"]),
    help="Check the declared shapes first; `infer` also fills in open ones.",
)
@click.option("--allow-expanded-dims", is_flag=True, help="Let that check pass shapes that differ in axes of size 1.")
@click.option("--debug", is_flag=True, help="Print Arm NN's record for every layer.")
@click.option(
    "--debug-to-file",
    is_flag=False,
    flag_value=_TEMPORARY,
    metavar="[DIR]",
    help="Write each record to a file instead.",
)
@click.option("-d", "--dump", metavar="PATH", help="Write the outputs.")
@dump_format_option
@click.option("--all-layers", is_flag=True, help="Dump every layer's output.")
@click.option(
    "--dump-dir", metavar="DIR", help="Keep each request's inputs and outputs, the graph and the timings here."
)
@click.option("--profile", is_flag=True, help="Show the time by layer, or else by partition.")
@click.option("--profile-json", metavar="PATH", help="Write the timings as Arm NN's profiler does.")
@click.option("--trace", metavar="PATH", help="Write the timings as a trace for Perfetto.")
@click.option("--runs", type=click.IntRange(1), default=1, metavar="N", help="Run each sample N times.")
@click.option("--warmup", type=click.IntRange(0), default=0, metavar="N", help="Run N times first, untimed.")
@click.option("--no-scan", is_flag=True, help="Skip the extra run that looks at every layer for NaN and overflow.")
@json_option
def run(**arguments: Any) -> None:
    """Run a model, and dump its tensors, graph and timings."""
    given = SimpleNamespace(**arguments)
    _check_usage(given)
    with contextlib.ExitStack() as stack:
        # The workers load their runtimes while this process loads NumPy.
        names = dict.fromkeys(
            name.strip() for name in (given.backends or default_backend(given.model or given.nnpackage)).split(",")
        )
        started = [
            stack.enter_context(open_backend(name, given.python, given.timeout, remote=given.remote)) for name in names
        ]
        result = _execute(given, started)
    from layertap.report.terminal.run import render

    for message in result.warnings[:_MOST_WARNINGS]:
        complain(f"Warning: {message}")
    if len(result.warnings) > _MOST_WARNINGS:
        complain(f"... and {len(result.warnings) - _MOST_WARNINGS} more warnings; --json lists all.")
    say(render(result), err=given.json_path == "-" or (given.debug and given.debug_to_file is None))
    if given.profile_json:
        write(given.profile_json, result.profile.armnn_json())
    if given.trace:
        write(given.trace, result.profile.trace_json())
    write_json(given.json_path, "run", result)
    raise click.exceptions.Exit(STATUS[result.verdict])


def _check_usage(given: SimpleNamespace) -> None:
    if (given.model is None) == (given.nnpackage is None):
        swallowed = " A path right after --debug-to-file is taken as its folder." if given.debug_to_file else ""
        raise InputError(f"Give one model: MODEL, or --nnpackage PATH.{swallowed}")
    if given.dump is None and (given.all_layers or given.dump_format):
        raise InputError("--all-layers and --dump-format say what to dump. Add --dump PATH to say where.")
    if given.json_path == "-" and given.debug and given.debug_to_file is None:
        raise InputError("--debug and --json - both want the standard output. Send one of them to a file.")
    if given.stateful and given.runs > 1:
        raise InputError("With --stateful, running a sample again would change the state. Drop --runs.")


def _options_by_backend(options: dict[str, str], names: list[str]) -> dict[str, dict[str, str]]:
    """`BACKEND:KEY` is for that backend, and a plain key for the first."""
    by_backend: dict[str, dict[str, str]] = {}
    for key, value in options.items():
        backend, _, option = key.partition(":")
        by_backend.setdefault(backend if backend in names else names[0], {})[option if backend in names else key] = (
            value
        )
    return by_backend


def _execute(given: SimpleNamespace, backends: list[Backend]) -> Any:
    from layertap import models
    from layertap.commands.run.command import Request, Run
    from layertap.inputs import InputOptions, gather, source_files, with_loader, with_shapes
    from layertap.runtime.options import OptimizerOptions
    from layertap.runtime.runtime import Runtime

    path, names = given.model or given.nnpackage, [backend.name for backend in backends]
    keep = [path, *source_files(given.inputs)]
    for target in (given.json_path, given.profile_json, given.trace):
        if target not in (None, "-"):
            check_writable(target, keep)
    options = OptimizerOptions(
        debug=given.debug,
        debug_to_file=True if given.debug_to_file == _TEMPORARY else given.debug_to_file or False,
        reduce_fp32_to_fp16=given.fp16,
        reduce_fp32_to_bf16=given.bf16,
        shape_inference="infer_and_validate" if given.shape_inference == "infer" else "validate_only",
        allow_expanded_dims=given.allow_expanded_dims,
        profiling_enabled=bool(given.profile or given.profile_json or given.trace),
        model_options=_options_by_backend(given.backend_options, names),
        simplify=given.simplify,
    )
    graph = models.load(path, given.signature)
    one_by_one = given.samples is not None or given.stateful or not all(entry(name).resizes for name in names)
    reading = InputOptions(given.samples, given.seed, given.layout, given.mean, given.std, given.bgr, one_by_one)
    samples = gather(with_shapes(graph, given.shapes), with_loader(given.inputs, given.loader), reading)
    writer = None
    if given.dump is not None:
        from layertap.dumps.writer import DumpWriter

        writer = DumpWriter(given.dump, given.dump_format, len(samples), keep)
    request = Request(
        names,
        options,
        given.all_layers,
        not given.no_scan,
        bool(given.shape_inference),
        given.stateful,
        given.runs,
        given.warmup,
    )
    with Runtime(given.dump_dir) as runtime:
        for backend in backends:
            runtime.adopt(backend)
        running = Run(graph, samples, request, runtime, path)
        if writer:
            writer.write(running)
        else:
            for _ in running:
                pass
    return running.result
