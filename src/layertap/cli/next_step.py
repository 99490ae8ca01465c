"""The command that a user would run after a check."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from layertap.base import shell

if TYPE_CHECKING:
    from layertap.results.check import CheckResult

#: The options that say what is run, and on what. `fix` and `reduce` take them as `check` does.
_FEEDING = "inputs loader samples seed shapes layout mean std bgr"
_CARRIED = f"{_FEEDING} signature backend observed map backend_options python remote timeout"


def next_step(result: "CheckResult", context: click.Context) -> str | None:
    model, given = Path(result.model), context.params
    if result.blame and result.blame.conversion == "fault":
        return _command("diff", [given["source"], result.model], context, _FEEDING)
    # The model that fix writes is a plain file, also for a package.
    fixed = f"{model.stem}.fixed{model.suffix if model.suffix in ('.onnx', '.circle') else '.tflite'}"
    if result.blame and result.blame.quantization == "fault":
        return f"{_command('fix', [result.model], context)} {shell.joined(['--float', given['source'], '-o', fixed])}"
    if result.observed and result.observed.dump_next:
        # The report says which tensors to dump, with the command for that.
        return None
    kinds = {finding.kind for finding in result.findings}
    # What shows only under these flags, or over several samples, is nothing that another form of the layer mends.
    is_plain = not any(given[name] for name in ("fp16", "bf16", "strict", "stateful"))
    if is_plain and kinds - {"overflow", "precision"}:
        return f"{_command('fix', [result.model], context)} -o {shell.quoted(fixed)}"
    if (kinds and is_plain) or (result.failure and not result.observed):
        return f"{_command('reduce', [result.model], context)} -o report"
    return None


def proof_step(fixed: str, context: click.Context) -> str:
    """For a model that was mended from a dump: one that exposes its tensors, and the check of that one's dump."""
    probe = f"probe{Path(fixed).suffix}"
    check = _command("check", [probe], context, f"{_FEEDING} signature")
    instrument = _command("instrument", [fixed], context, "signature")
    return f"{instrument} -o {probe}  # run it on the device; then: {check} --observed DUMP"


def _command(name: str, paths: list[str], context: click.Context, carried: str = _CARRIED) -> str:
    words = ["layertap", name, *(os.path.join(".", path) if path.startswith("-") else path for path in paths)]
    for option in context.command.params:
        was_given = context.get_parameter_source(option.name or "") is click.core.ParameterSource.COMMANDLINE
        if was_given and option.name in carried.split():
            for value in _as_typed(context.params[option.name]):
                words += [option.opts[0]] if value is None else [option.opts[0], value]
    return shell.joined(words)


def _as_typed(value: Any) -> list[str | None]:
    """One for each time that the option was given. None is for a flag."""
    if isinstance(value, dict):
        return [f"{key}={_as_typed(each)[0]}" for key, each in value.items()]
    if isinstance(value, list):
        return [",".join(map(str, value))]
    return [*value] if isinstance(value, tuple) else [None if value is True else str(value)]
