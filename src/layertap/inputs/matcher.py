"""Matching what the user gave to a graph's inputs."""

import functools
import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from layertap.base.errors import InputError
from layertap.base.files import folder_files, natural_order
from layertap.dumps.list_files import listed_files
from layertap.graph import Graph
from layertap.inputs.archives import arrays_in
from layertap.inputs.arrays import array_feed
from layertap.inputs.feed import Feed
from layertap.inputs.files import archive_feed, file_feed
from layertap.inputs.kinds import ARCHIVES, kind_of
from layertap.inputs.options import InputOptions


def _listed(graph: Graph) -> str:
    return ", ".join(f"{name!r} ({tensor.describe()})" for name, tensor in graph.named_inputs().items()) or "none"


def input_name(graph: Graph, name: str) -> str:
    """The input that `name` stands for: by its own name, or by that in the model's signature."""
    if name not in graph.named_inputs() and name not in graph.aliases:
        raise InputError(f"The model has no input {name!r}. It has: {_listed(graph)}.")
    return name if name in graph.named_inputs() else graph.aliases[name]


def locate(item: Any) -> tuple[Path, str | None]:
    """Split `FILE.npz:KEY`. A key may have colons of its own."""
    text = os.path.expanduser(item)
    found = None if os.path.exists(text) else re.match(r"(?is)(.*?\.(?:npz|h5|hdf5|json)):(.*)", text)
    return (Path(found[1]), found[2]) if found else (Path(text), None)


def _matching(pattern: Path) -> list[Path]:
    """A folder that exists is taken by its name. So are brackets, where they match nothing as a set of characters."""
    root = next((folder for folder in pattern.parents if os.path.isdir(folder)), Path())
    rest = str(pattern.relative_to(root) if pattern.is_relative_to(root) else pattern)
    found = glob.glob(rest, root_dir=root, recursive=True)
    return [root / name for name in found or glob.glob(rest.replace("[", "[[]"), root_dir=root, recursive=True)]


def _members(path: Path) -> list[Path]:
    """The files that a path stands for: itself, a folder's, or those that a pattern matches."""
    if os.path.isdir(path):
        return folder_files(path, deep=True)
    if os.path.exists(path) or not glob.has_magic(str(path)):
        return [path]
    if found := sorted(filter(Path.is_file, _matching(path)), key=natural_order):
        return found
    raise InputError(f"No file matches {path}. Check the pattern.")


def source_files(given: Sequence[str]) -> list[Path]:
    """Every path that these command-line inputs may stand for, so that no output replaces one."""
    found = []
    for item in given:
        # Any = may be the one that ends an input's name.
        spellings = [item, *(item[sign.end() :] for sign in re.finditer("=", item))]
        for path, _ in map(locate, filter(None, spellings)):
            found += [path] if os.path.exists(path) else _matching(path)
    return found


def _fail(reason: str, _: int) -> NoReturn:
    raise InputError(reason)


class Matcher:
    def __init__(self, graph: Graph, options: InputOptions) -> None:
        self.graph, self.options = graph, options
        self.inputs = graph.named_inputs()
        # ONE's HDF5 files go by position.
        self.names = (
            {f"value/{i}": name for i, name in enumerate(self.inputs)}
            | graph.aliases
            | {name: name for name in self.inputs}
        )
        self.feeds: dict[str, list[Feed]] = {name: [] for name in self.inputs}

    def match(self, items: Sequence[Any]) -> dict[str, list[Feed]]:
        unnamed = [item for item in items if not self._take_named(item)]
        left = [name for name, found in self.feeds.items() if not found]
        only = [*self.inputs] if len(self.inputs) == 1 else left
        targets = only * len(unnamed) if len(only) == 1 else only
        if unnamed and len(targets) != len(unnamed):
            label = os.fspath(unnamed[0]) if isinstance(unnamed[0], str | os.PathLike) else "the given array"
            raise InputError(
                f"Can't tell which input {label} is for. The model has: {_listed(self.graph)}. "
                "Give each as -i NAME=FILE, or all in one .npz by name."
            )
        for name, item in zip(targets, unnamed, strict=False):
            self._add(name, item)
        for name, found in self.feeds.items():
            if not found:
                raise InputError(f"Input {name!r} ({self.inputs[name].describe()}) is missing. Add -i '{name}=FILE'.")
        return self.feeds

    def _take_named(self, item: Any) -> bool:
        """Take an item that says by itself which inputs it is for."""
        if isinstance(item, Mapping):
            for name, value in item.items():
                self._add(input_name(self.graph, name), value)
            return True
        if not isinstance(item, str | os.PathLike):
            return False
        path, key = locate(item)
        if isinstance(item, str) and "=" in item and not os.path.exists(path):
            name = max(
                (name for name in self.names if item.startswith(name + "=")), key=len, default=item.split("=")[0]
            )
            self._add(input_name(self.graph, name), item[len(name) + 1 :])
            return True
        members = _members(path)
        kind = kind_of(members[0]) if key is None else None
        if kind == "list" and len(members) == 1:
            return self._take_list(members[0])
        numbered = [member for member in members if re.fullmatch(r"input_\d+", member.stem)]
        if kind == "pb" and len(self.inputs) > 1 and numbered:
            for member in numbered:
                self._add(input_name(self.graph, self.names.get(f"value/{member.stem[6:]}", member.stem)), member)
            return True
        if kind not in ARCHIVES or not self.names.keys() & arrays_in(members[0]):
            return False
        for member in members:
            for name in dict.fromkeys(self.names[key] for key in arrays_in(member) if key in self.names):
                self._add(name, member)
        return True

    def _take_list(self, listing: Path) -> bool:
        rows = listed_files(listing)
        nameless = all(name is None for row in rows for name, _ in row)
        if nameless and (len(self.inputs) == 1 or not rows or len(rows[0]) != len(self.inputs)):
            return False
        for row in rows:
            for (name, path), default in zip(row, self.inputs, strict=False):
                self._add(input_name(self.graph, name or default), path)
        return True

    def _add(self, name: str, item: Any) -> None:
        tensor = self.inputs[name]
        if not isinstance(item, str | os.PathLike):
            try:
                values = np.asarray(item)
            except ValueError as error:
                raise InputError(f"The value for input {name!r} is not an array: {error}") from None
            self.feeds[name].append(array_feed(values, "the given array", tensor, self.options))
            return
        path, key = locate(item)
        members = _members(path)
        if len(members) == 1 and key is None and kind_of(members[0]) == "list":
            members = [listed for row in listed_files(members[0]) for _, listed in row]
        for member in members:
            # ONNX's test folders keep the expected outputs beside the inputs.
            if len(members) > 1 and re.fullmatch(r"output_\d+\.pb", member.name):
                continue
            try:
                self.feeds[name].append(self._feed(member, key, name))
            except InputError as error:
                if len(members) == 1 or not self.options.defer_errors:
                    raise
                self.feeds[name].append(Feed(1, functools.partial(_fail, str(error)), str(member), "unreadable"))

    def _feed(self, path: Path, key: str | None, name: str) -> Feed:
        if key is None and kind_of(path) not in ARCHIVES:
            return file_feed(path, self.inputs[name], self.options)
        if key is None:
            keys = list(arrays_in(path))
            named = [found for found in keys if self.names.get(found) == name]
            if not named and len(keys) != 1:
                raise InputError(
                    f"{path} has no array named {name!r}; it has: {', '.join(keys) or 'none'}. Pick one "
                    f"with -i {path}:KEY."
                )
            key = (named or keys)[0]
        return archive_feed(path, key, self.inputs[name], self.options)
