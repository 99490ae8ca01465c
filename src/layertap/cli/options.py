"""Options that several commands share."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import click

from layertap.backends.catalog import DEFAULT_TIMEOUT, names
from layertap.dumps.formats import FORMATS

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def finished(command: click.Command) -> click.Command:
    """With `--quiet`, and with what the shell needs to complete paths and backends."""
    for parameter in command.params:
        if parameter.type is not click.STRING:
            continue
        if isinstance(parameter, click.Argument) or re.search("PATH|FILE|DIR|DUMP|TWIN|MODEL", parameter.metavar or ""):
            parameter.type = _Completed(None)
        elif "--backend" in parameter.opts:
            parameter.type = _Completed(names)

    def hush(context: click.Context, option: click.Parameter, quiet: bool) -> None:
        context.meta["quiet"] = quiet

    help = "Print only errors, warnings, and what is sent to -."
    return click.option("-q", "--quiet", is_flag=True, expose_value=False, callback=hush, help=help)(command)


class _Completed(click.types.StringParamType):
    """Any text. The shell offers the `names`, or else files."""

    def __init__(self, names: Callable[[], Iterable[str]] | None) -> None:
        self._names = names

    def shell_complete(self, context: click.Context, option: click.Parameter, typed: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        if self._names is None:
            return [CompletionItem(typed, "file")]
        return [CompletionItem(name) for name in self._names() if name.startswith(typed)]


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number, or numbers joined by commas") from None


def _pairs(context: click.Context, option: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise click.BadParameter(f"{item!r} is not KEY=VALUE")
    return dict(item.split("=", 1) for item in items)


def _shapes(context: click.Context, option: click.Parameter, items: tuple[str, ...]) -> dict[str, list[int]]:
    shapes = {}
    for item in items:
        name, _, sizes = item.rpartition("=")
        parts = [part.strip() for part in sizes.strip("[]()").replace("x", ",").split(",")]
        if not name or not all(part.isdecimal() for part in parts):
            raise click.BadParameter(f"{item!r} is not like NAME=1,224,224,3")
        shapes[name] = [int(part) for part in parts]
    return shapes


def size_in_bytes(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    found = re.fullmatch(r"(?i)(\d+(?:\.\d+)?) ?([kmg]?)i?b?", text or "0")
    if found is None:
        raise click.BadParameter(f"{text!r} is not a size such as 65536, 64K or 2M")
    return None if text is None else int(float(found[1]) * 1024 ** " kmg".index(found[2].lower() or " "))


layers_option = click.option(
    "--layers",
    multiple=True,
    metavar="3,7-9,NAME",
    help="Only these: numbers, ranges, names, or patterns such as 'CONV*'.",
)
signature_option = click.option(
    "--signature", metavar="KEY", help="The signature to use, if not the model's first graph."
)
shape_option = click.option(
    "--shape", "shapes", multiple=True, callback=_shapes, metavar="NAME=1,224,224,3", help="Settle dynamic axes."
)

input_option = click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="An array, picture, text, sound or raw file, a folder, pattern or list. FILE.npz:KEY picks an array. "
    "Repeatable.",
)
map_option = click.option(
    "--map", metavar="FILE", help="Pairs of a dump's name and a tensor's, for what doesn't match."
)
dump_format_option = click.option(
    "--dump-format", type=click.Choice(list(FORMATS)), help="Default: by the path's ending, or else a capture."
)

stateless_input_options = together(
    input_option,
    click.option("--loader", metavar="FILE.py:FUNCTION", help="A Python generator of samples, in place of -i."),
    click.option(
        "--samples", type=click.IntRange(1), metavar="N", help="Use at most N samples, or make N random ones."
    ),
    click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seed of the random inputs."),
    signature_option,
    shape_option,
    click.option(
        "--layout",
        type=click.Choice(["nhwc", "nchw"], case_sensitive=False),
        help="The order of an array's axes, or of the input that a picture goes to.",
    ),
    click.option("--mean", callback=_numbers, metavar="M[,M,M]", help="Pictures become (pixel - mean) / std."),
    click.option("--std", callback=_numbers, metavar="S[,S,S]", help="See --mean. Pixels run from 0 to 255."),
    click.option("--bgr", is_flag=True, help="Feed pictures as BGR."),
)

input_options = together(
    stateless_input_options,
    click.option("--stateful", is_flag=True, help="Carry the model's state from each sample to the next."),
)


def worker_options_with(timeout: float) -> Decorator:
    return together(
        click.option("--python", metavar="PATH", help="The interpreter that the runtime is installed for."),
        click.option(
            "--remote", metavar="COMMAND", help="Run the runtime where this starts Python, such as 'ssh pi python3'."
        ),
        click.option(
            "--timeout",
            type=float,
            default=timeout,
            show_default=True,
            metavar="SECONDS",
            help="The longest that the runtime may take to load a model or to run one sample.",
        ),
    )


worker_options = worker_options_with(DEFAULT_TIMEOUT)
runtime_option = click.option(
    "--backend-option",
    "backend_options",
    multiple=True,
    callback=_pairs,
    metavar="KEY=VALUE",
    help="An option for the runtime, such as delegate=PATH. Repeatable.",
)
backend_options = together(runtime_option, worker_options)

precision_options = together(
    click.option("--fp16", is_flag=True, help="Compute float32 layers in float16."),
    click.option("--bf16", is_flag=True, help="Give convolutions and dense layers their data and weights in bfloat16."),
)

parallel_options = together(
    click.option("--jobs", type=click.IntRange(1), metavar="N", help="Share the work among N processes."),
    click.option("--scheduler", metavar="ADDRESS", help="Share the work among this Dask cluster's workers."),
)

json_option = click.option(
    "--json", "json_path", metavar="PATH", help="Write the result as JSON; - for standard output."
)

suspect_option = click.option(
    "-b", "--backend", metavar="NAME", help="The runtime to check. Default: xnnpack, or onnxruntime."
)

tolerance_options = together(
    click.option(
        "--strict", is_flag=True, help="Make it a finding when a layer is computed with less precision than declared."
    ),
    click.option("--steps", type=float, help="Allow this many steps on every quantized tensor."),
    click.option("--atol", type=float, help="Allow atol + rtol * |exact| on every float tensor."),
    click.option("--rtol", type=float, help="See --atol."),
)
