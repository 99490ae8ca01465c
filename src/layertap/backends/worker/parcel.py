"""Our code as one line for a Python's standard input, so that it runs on a machine that has none of it on disk."""

from __future__ import annotations

import base64
import importlib.machinery
import sys
from typing import Any

#: The module that a backend's file becomes.
BACKEND = "layertap_backend"
_OWN_NAME = "layertap.backends.worker.parcel"

# Any Python reads this. It never returns to the prompt, which would take the requests for code.
_FRAME = """\
import os, sys, traceback
try:
    if sys.version_info < (3, 8):
        sys.stderr.write("It is Python %d.%d, and layertap needs 3.8 or later there\\n" % sys.version_info[:2])
    else:
        sources, names = {sources}, dict(__name__="parcel")
        exec(sources[{own!r}], names)
        names["unpack"](sources, {module!r}, {arguments})
except Exception:
    traceback.print_exc()
finally:
    sys.stderr.flush()
    os._exit(1)
"""


def pack(sources: dict[str, str], module: str, arguments: list[Any]) -> bytes:
    """A line that calls `module.from_parcel(sources, *arguments)`. `sources` are the modules' texts, by full name."""
    program = _FRAME.format(sources=ascii(sources), own=_OWN_NAME, module=module, arguments=ascii(arguments))
    return b'exec(__import__("base64").b64decode("%s"), {})\n' % base64.b64encode(program.encode())


def unpack(sources: dict[str, str], module: str, arguments: list[Any]) -> None:
    sys.path[:] = [entry for entry in sys.path if entry]
    sys.meta_path.insert(0, _Importer(sources))
    importlib.import_module(module).from_parcel(sources, *arguments)


class _Importer:
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        """A package is whatever has a module among the sources."""
        is_package = any(other.startswith(name + ".") for other in self._sources)
        if not is_package and name not in self._sources:
            return None
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=is_package)

    def create_module(self, spec: Any) -> None:
        """The usual kind."""

    def exec_module(self, module: Any) -> None:
        text = self._sources.get(module.__name__, "")
        exec(compile(text, module.__name__, "exec", dont_inherit=True), vars(module))
