"""The backends that other packages add, through entry points."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Collection
from importlib.metadata import EntryPoint, entry_points

from layertap.backends.plugin import Adapter, Entry

GROUP = "layertap.backends"
_FORMATS = ("tflite", "onnx")


class _Unusable(Exception):
    """What is wrong with a plug-in, as the rest of a sentence about it."""


def installed_backends(taken: Collection[str]) -> tuple[dict[str, Entry], dict[str, str]]:
    """By name: the entries that work, and what is wrong with the others."""
    claims: dict[str, list[EntryPoint]] = defaultdict(list)
    for point in entry_points(group=GROUP):
        claims[point.name].append(point)
    working, reasons = {}, {}
    for name, points in sorted(claims.items()):
        if len(points) > 1:
            reasons[name] = f"{' and '.join(sorted(map(_describe, points)))} have the same name"
        elif name in taken:
            reasons[name] = f"{_describe(points[0])} has the name of a built-in backend"
        else:
            try:
                working[name] = _load(points[0])
            except _Unusable as problem:
                reasons[name] = f"{_describe(points[0])} {problem}"
    return working, reasons


def _describe(point: EntryPoint) -> str:
    return f"{point.value} of the package {point.dist.name}" if point.dist else point.value


def _load(point: EntryPoint) -> Entry:
    try:
        entry = point.load()
    except (Exception, SystemExit) as error:  # This runs the other package's code.
        raise _Unusable(f"can't be imported ({type(error).__name__}: {' '.join(str(error).split())})") from None
    if not isinstance(entry, Entry):
        raise _Unusable("is not a layertap.backends.plugin.Entry")
    if entry.name != point.name:
        raise _Unusable(f"is named {entry.name!r}, unlike its entry point")
    if not (isinstance(entry.formats, tuple | list) and entry.formats and set(entry.formats) <= set(_FORMATS)):
        raise _Unusable(f"has the formats {entry.formats!r}, which must be some of {_FORMATS}")
    texts = (entry.summary, entry.package, entry.install)
    if not (all(text and isinstance(text, str) for text in texts) and callable(entry.reproducer)):
        raise _Unusable("needs a summary, a package, an install hint and a reproducer")
    _check_adapter(entry.adapter)
    return entry


def _check_adapter(adapter: object) -> None:
    if not (isinstance(adapter, type) and issubclass(adapter, Adapter)):
        raise _Unusable("needs an adapter, a subclass of layertap.backends.plugin.Adapter")
    if inspect.isabstract(adapter):
        raise _Unusable(f"has an adapter without {', '.join(sorted(adapter.__abstractmethods__))}")
    # That is where the worker looks for it.
    if getattr(sys.modules.get(adapter.__module__), adapter.__name__, None) is not adapter:
        raise _Unusable("has an adapter that is not at the top level of its file")
