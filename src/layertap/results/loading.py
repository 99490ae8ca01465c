"""JSON results, back as the objects that they were written from."""

import dataclasses
import json
import types
import typing
from pathlib import Path
from typing import Any

from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.results.check import CheckResult
from layertap.results.compare import CompareResult
from layertap.results.diff import DiffResult
from layertap.results.fix import FixResult
from layertap.results.info import Info
from layertap.results.quant import QuantResult
from layertap.results.reduce import ReduceResult
from layertap.results.run import RunResult
from layertap.results.sweep import SweepResult

_CLASSES = {
    "layertap.check/1": CheckResult,
    "layertap.diff/1": DiffResult,
    "layertap.sweep/1": SweepResult,
    "layertap.quant/1": QuantResult,
    "layertap.fix/1": FixResult,
    "layertap.compare/1": CompareResult,
    "layertap.run/1": RunResult,
    "layertap.info/1": Info,
    "layertap.reduce/1": ReduceResult,
}


class _Damaged(Exception):
    """A part of the document doesn't have the form of its field."""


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
    try:
        return _built(_CLASSES[format], document)
    except _Damaged as error:
        raise InputError(f"{path} is a damaged result: {error}. Write it again with --json.") from None


def _built(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        return value if str in arguments and isinstance(value, str) else _built(arguments[0], value)
    if kind is str or (kind in (int, float) and not isinstance(value, int | float)):
        return _required(kind, value)
    if origin is typing.Literal and value not in arguments:
        raise _Damaged(f"{str(value)[:40]!r} is none of {', '.join(map(str, arguments))}")
    if origin is list and arguments == (str,):
        return [_required(str, item) for item in _required(list, value)]
    if origin is list:
        return [_built(arguments[0], item) for item in _required(list, value)]
    if origin is dict:
        return {key: _built(arguments[1], item) for key, item in _required(dict, value).items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _built_dataclass(kind, _required(dict, value))
    return value


def _built_dataclass(kind: type, keys: dict[str, Any]) -> Any:
    hints, arguments = typing.get_type_hints(kind), {}
    for field in dataclasses.fields(kind):
        if field.name in keys and not field.name.startswith("_"):
            arguments[field.name] = _built(hints[field.name], keys[field.name])
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise _Damaged(f"the key {field.name!r} is missing")
    return kind(**arguments)


def _required(container: type, value: Any) -> Any:
    if not isinstance(value, container):
        raise _Damaged(f"{str(value)[:40]!r} stands where a {container.__name__} belongs")
    return value
