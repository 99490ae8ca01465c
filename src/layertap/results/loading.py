"""JSON results, back as the objects that they were written from."""

import dataclasses
import importlib
import json
import types
import typing
from pathlib import Path
from typing import Any

from layertap.base.errors import InputError
from layertap.base.files import PathLike

_CLASSES = {
    "layertap.check/1": "results.check.CheckResult",
    "layertap.quant/1": "results.quant.QuantResult",
    "layertap.compare/1": "commands.compare.command.CompareResult",
    "layertap.run/1": "commands.run.command.RunResult",
    "layertap.info/1": "commands.info.Info",
    "layertap.reduce/1": "commands.reduce.command.ReduceResult",
}


def load_result(path: PathLike) -> Any:
    """What any command wrote with `--json`, with its keys as attributes. Keys of a later version are left out."""
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Write it again with --json.") from None
    format = document.get("format") if isinstance(document, dict) else None
    if not isinstance(format, str) or not format.startswith("layertap."):
        raise InputError(f"{path} is no result of layertap's. Give a file that --json wrote.")
    if format not in _CLASSES:
        raise InputError(f"{path} has the format {format!r}, which is newer than this layertap. Upgrade layertap.")
    module, _, name = _CLASSES[format].rpartition(".")
    try:
        return _built(getattr(importlib.import_module(f"layertap.{module}"), name), document)
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path} is a damaged result: {error}. Write it again with --json.") from None


def _built(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        return _built(arguments[0], value)
    if origin is list:
        return [_built(arguments[0], each) for each in value]
    if origin is dict:
        return {key: _built(arguments[1], each) for key, each in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{key: _built(hints[key], each) for key, each in value.items() if key in hints and key[0] != "_"})
    return value
