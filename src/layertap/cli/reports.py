"""The files that `check`, `diff`, `quant`, `sweep` and `compare` can write their result to."""

import importlib
import os
from collections.abc import Callable, Iterable
from typing import Any

import click

from layertap.base.errors import InputError
from layertap.base.files import PathLike, check_writable
from layertap.cli.options import json_option, together
from layertap.cli.output import say, write

#: By option: the module under `layertap.report`, and its function from a result to text.
_WRITERS = {
    "html": ("page.html", "page"),
    "junit": ("exports.junit", "junit"),
    "csv": ("exports.csv", "as_csv"),
    "model_explorer": ("exports.overlays", "model_explorer"),
    "netron": ("exports.overlays", "netron"),
    "dot": ("exports.overlays", "dot"),
}

file_options = together(
    json_option,
    click.option("--html", "html_path", metavar="PATH", help="Write the result as one page that works offline."),
    click.option("--junit", "junit_path", metavar="PATH", help="Write the result as JUnit XML, for a CI server."),
)

report_options = together(
    file_options,
    click.option("--model-explorer", "model_explorer_path", metavar="PATH", help="Write node data for Model Explorer."),
    click.option("--netron", "netron_path", metavar="PATH", help="Write an attachment for Netron."),
    click.option("--dot", "dot_path", metavar="PATH", help="Write the graph for Graphviz, coloured by error."),
    click.option("-v", "--verbose", is_flag=True, help="List every layer."),
)


class Reports:
    def __init__(self, command: str, options: dict[str, Any]) -> None:
        """Takes its own out of the command's `options`."""
        self._command, self._verbose = command, options.pop("verbose")
        self._paths = {kind: path for kind in ("json", *_WRITERS) if (path := options.pop(f"{kind}_path", None))}
        #: Whether maps of every layer are wanted.
        self.details = "html" in self._paths

    def check_paths(self, keep: Iterable[PathLike]) -> None:
        """Before any work is done. `keep` is the command's inputs."""
        taken, keep = dict[str, str](), list(keep)
        for kind, path in self._paths.items():
            if (other := taken.setdefault(os.path.realpath(path), kind)) != kind:
                flags = " and ".join(f"--{each.replace('_', '-')}" for each in (other, kind))
                raise InputError(f"{flags} both go to {path}. Give each its own path.")
            if path != "-":
                check_writable(path, keep)

    def write(self, result: Any, render: Callable[[Any, bool], str]) -> None:
        """The files first: they are wanted even if nobody reads the screen to its end."""
        for kind, path in self._paths.items():
            module, name = _WRITERS.get(kind, ("exports.json", "as_json"))
            writer = getattr(importlib.import_module(f"layertap.report.{module}"), name)
            write(path, writer(self._command, result) if kind == "json" else writer(result))
        if "-" not in self._paths.values():
            say(render(result, self._verbose))
