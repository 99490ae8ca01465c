"""Matching what the user gave to a graph's inputs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from layertap.errors import InputError
from layertap.graph import INPUT, Array, Graph, Tensor
from layertap.inputs import files
from layertap.inputs.arrays import array_feed
from layertap.inputs.feed import Feed
from layertap.inputs.options import InputOptions
from layertap.inputs.random import random_feed


@dataclass(frozen=True)
class Samples:
    """Each sample is a dict of stored values by input name."""

    feeds: dict[str, list[Feed]]
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[dict[str, Array]]:
        places = {name: [(feed, i) for feed in feeds for i in range(feed.count)] for name, feeds in self.feeds.items()}
        for sample in range(self.count):
            # An input with a single sample goes with every sample of the others.
            chosen = {name: found[sample % len(found)] for name, found in places.items()}
            yield {name: feed.read(i) for name, (feed, i) in chosen.items()}

    def describe(self) -> dict[str, str]:
        """How each input was fed."""
        return {
            name: feeds[0].source
            + (f" and {len(feeds) - 1} more" if len(feeds) > 1 else "")
            + f": {feeds[0].treatment}"
            for name, feeds in self.feeds.items()
        }


def gather(graph: Graph, given: Any, options: InputOptions) -> Samples:
    """`given` is None, an array, a path, `NAME=PATH`, a dict of arrays or paths by name, or a list of any of those."""
    inputs = graph.named_inputs()
    for tensor in inputs.values():
        if not tensor.is_numeric:
            raise InputError(f"Input {tensor.name!r} has the type {tensor.dtype}; only numeric inputs can be fed.")
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not items:
        feeds = {
            name: [random_feed(tensor, i, options, graph.format == "tflite")]
            for i, (name, tensor) in enumerate(inputs.items())
        }
        return Samples(feeds, options.samples or 1)
    feeds = _Matcher(graph, options).match(items)
    counts = {name: sum(feed.count for feed in found) for name, found in feeds.items()}
    if len(set(counts.values()) - {1}) > 1:
        listed = ", ".join(f"{count} for {name!r}" for name, count in counts.items())
        raise InputError(f"The inputs hold different numbers of samples: {listed}. Give each the same number, or one.")
    count = max(counts.values(), default=1)
    return Samples(feeds, min(count, options.samples or count))


def _listed(graph: Graph) -> str:
    return ", ".join(f"{name!r} ({tensor.describe()})" for name, tensor in graph.named_inputs().items()) or "none"


def input_name(graph: Graph, name: str) -> str:
    """The input that `name` stands for: by its own name, or by that in the model's signature."""
    if name not in graph.named_inputs() and name not in graph.aliases:
        raise InputError(f"The model has no input {name!r}. It has: {_listed(graph)}.")
    return name if name in graph.named_inputs() else graph.aliases[name]


class _Matcher:
    def __init__(self, graph: Graph, options: InputOptions) -> None:
        self.graph, self.options = graph, options
        self.inputs = graph.named_inputs()
        self.names = graph.aliases | {name: name for name in self.inputs}
        self.feeds: dict[str, list[Feed]] = {name: [] for name in self.inputs}

    def match(self, items: list[Any]) -> dict[str, list[Feed]]:
        unnamed = [item for item in items if not self._take_named(item)]
        left = [name for name, found in self.feeds.items() if not found]
        targets = (
            [*self.inputs] * len(unnamed) if len(self.inputs) == 1 else left * len(unnamed) if len(left) == 1 else left
        )
        if unnamed and len(targets) != len(unnamed):
            raise InputError(
                f"Can't tell which input {_label(unnamed[0])} is for. The model has: {_listed(self.graph)}. "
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
        path, key = _locate(item)
        if isinstance(item, str) and "=" in item and not os.path.exists(path):
            name = max(
                (name for name in self.names if item.startswith(name + "=")), key=len, default=item.split("=")[0]
            )
            self._add(input_name(self.graph, name), item[len(name) + 1 :])
            return True
        members = files.folder_files(path) if key is None and path.is_dir() else [path]
        if key is not None or files.kind(members[0]) != "npz" or not self.names.keys() & files.npz_keys(members[0]):
            return False
        for member in members:
            for name in {self.names[key] for key in files.npz_keys(member) if key in self.names}:
                self._add(name, member)
        return True

    def _add(self, name: str, item: Any) -> None:
        tensor = self.inputs[name]
        if not isinstance(item, str | os.PathLike):
            self.feeds[name].append(array_feed(_as_array(item, tensor), "the given array", tensor, self.options))
            return
        path, key = _locate(item)
        for member in files.folder_files(path) if path.is_dir() else [path]:
            if key is None and files.kind(member) != "npz":
                feed = files.file_feed(member, tensor, self.options)
            else:
                chosen = self._key(member, name) if key is None else key
                feed = array_feed(files.read_npz(member, chosen), f"{member}:{chosen}", tensor, self.options)
            self.feeds[name].append(feed)

    def _key(self, path: Path, name: str) -> str:
        keys = files.npz_keys(path)
        named = [key for key in keys if self.names.get(key) == name]
        if not named and len(keys) != 1:
            raise InputError(
                f"{path} has no array named {name!r}; it has: {', '.join(keys) or 'none'}. Pick one with -i {path}:KEY."
            )
        return (named or keys)[0]


def _as_array(item: Any, tensor: Tensor) -> Array:
    try:
        return np.asarray(item)
    except ValueError as error:
        raise InputError(f"The value for input {tensor.name!r} is not an array: {error}") from None


def _label(item: Any) -> str:
    return os.fspath(item) if isinstance(item, str | os.PathLike) else "the given array"


def _locate(item: Any) -> tuple[Path, str | None]:
    """Split `FILE.npz:KEY`. A key may have colons of its own."""
    text = os.path.expanduser(item)
    end = text.lower().find(".npz:")
    return (Path(text), None) if end < 0 or os.path.exists(text) else (Path(text[: end + 4]), text[end + 5 :])


def source_files(given: Sequence[str]) -> list[Path]:
    """Every path that these command-line inputs may stand for, so that no output replaces one."""
    spellings = [item[i + 1 :] for item in given for i in range(-1, len(item)) if i < 0 or item[i] == "="]
    return [path for path, _ in map(_locate, filter(None, spellings)) if os.path.exists(path)]


def with_shapes(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> Graph:
    """The graph with these inputs' dynamic axes settled, for the purpose of feeding it."""
    settled = graph.copy()
    for given, shape in shapes.items():
        name = input_name(graph, given)
        layer = next(each for each in settled.layers if each.operator == INPUT and each.name == name)
        tensor = layer.outputs[0]
        if not tensor.fits(shape) or min(shape, default=1) < 1:
            raise InputError(
                f"Input {name!r} is {tensor.describe()} and can't take the shape {list(shape)}. "
                "Only an axis shown as ? can change."
            )
        layer.outputs = [replace(tensor, shape=tuple(shape), dynamic_axes=(), rank_known=True)]
    return settled
