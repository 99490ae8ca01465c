"""The backends by name: the files in `builtin/`, and what other packages add."""

import functools
import importlib
import os
from collections.abc import Sequence

from layertap.backends.base import Backend
from layertap.backends.worker.entry import Entry
from layertap.base.errors import InputError

DEFAULT_TIMEOUT = 120.0
#: For `sweep`, whose models are tiny, and which waits so long for each hang.
PROBE_TIMEOUT = 30.0


@functools.cache
def _built_in() -> dict[str, Entry]:
    found: list[Entry] = []
    for file in os.listdir(os.path.join(os.path.dirname(__file__), "builtin")):
        stem, ending = os.path.splitext(file)
        if ending == ".py" and not stem.startswith(("_", ".")):
            module = importlib.import_module(f"layertap.backends.builtin.{stem}")
            found += [value for value in vars(module).values() if isinstance(value, Entry)]
    found.sort(key=lambda listed: (listed.internals.rank, listed.name))
    return {listed.name: listed for listed in found}


@functools.cache
def _added() -> tuple[dict[str, Entry], dict[str, str]]:
    # Finding entry points is slow, so a run on one of our own backends never comes here.
    from layertap.backends.installed import installed_backends

    return installed_backends(taken=_built_in())


def entries() -> list[Entry]:
    """Ours, and then those of other packages."""
    working, _ = _added()
    return [*_built_in().values(), *working.values()]


def names() -> list[str]:
    return [listed.name for listed in entries()]


def broken() -> dict[str, str]:
    """The backends of other packages that can't be used, each with the reason."""
    _, reasons = _added()
    return reasons


def entry(name: str) -> Entry:
    if name in _built_in():
        return _built_in()[name]
    working, reasons = _added()
    if name in reasons:
        raise InputError(f"The backend {name!r} is broken: {reasons[name]}. Upgrade or uninstall that package.")
    if name not in working:
        raise InputError(f"There is no backend {name!r}. Choose one of: {', '.join(names())}.")
    return working[name]


def readers(format: str) -> list[str]:
    return [listed.name for listed in entries() if format in listed.formats]


def require_reader(names: Sequence[str], format: str) -> None:
    if not any(format in entry(name).formats for name in names):
        raise InputError(
            f"{', '.join(names)} can't read a model in the {format} format. Choose from: {', '.join(readers(format))}."
        )


def open_backend(
    name: str,
    python: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    isolate: bool = True,
    remote: str | None = None,
) -> Backend:
    """A real runtime's worker starts at once, and imports the runtime while the caller goes on."""
    chosen = entry(name)
    if chosen.internals.open:
        return chosen.internals.open(timeout, remote)
    from layertap.backends.real import RealBackend

    return RealBackend(chosen, python, timeout, isolate, remote)
