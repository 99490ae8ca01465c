"""The samples to run."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from layertap.base.errors import InputError
from layertap.graph import INPUT, Array, Graph, Tensor
from layertap.inputs.feed import Feed
from layertap.inputs.matcher import Matcher, input_name
from layertap.inputs.options import InputOptions
from layertap.inputs.random import random_feed


@dataclass(frozen=True)
class Samples:
    """Each sample is a dict of stored values by input name."""

    feeds: dict[str, list[Feed]]
    count: int

    def __len__(self) -> int:
        return self.count

    @functools.cached_property
    def _places(self) -> dict[str, list[tuple[Feed, int]]]:
        return {name: [(feed, i) for feed in feeds for i in range(feed.count)] for name, feeds in self.feeds.items()}

    def _chosen(self, sample: int) -> dict[str, tuple[Feed, int]]:
        # An input with a single sample goes with every sample of the others.
        return {name: found[sample % len(found)] for name, found in self._places.items()}

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for sample in range(self.count):
            yield {name: feed.read(i) for name, (feed, i) in self._chosen(sample).items()}

    @property
    def available(self) -> int:
        """How many samples there are, before any limit."""
        return max(map(len, self._places.values()), default=self.count)

    def given(self, sample: int) -> dict[str, Array]:
        """A sample before it is quantized."""
        return {name: (feed.given or feed.read)(i) for name, (feed, i) in self._chosen(sample).items()}

    def source(self, sample: int) -> str:
        name = max(self._places, key=lambda name: len(self._places[name]))
        return self._chosen(sample)[name][0].source

    def describe(self) -> dict[str, str]:
        """How each input was fed."""
        return {
            name: feeds[0].source
            + (f" and {len(feeds) - 1} more" if len(feeds) > 1 else "")
            + f": {feeds[0].treatment}"
            for name, feeds in self.feeds.items()
        }


def is_empty(given: Any) -> bool:
    """Whether the user gave no input."""
    return given is None or (isinstance(given, list | tuple) and not given)


def gather(graph: Graph, given: Any, options: InputOptions) -> Samples:
    """`given` is None, an array, a path, `NAME=PATH`, a dict of arrays or paths by name, or a list of any of those."""
    inputs = graph.named_inputs()
    for tensor in inputs.values():
        if not tensor.is_numeric:
            raise InputError(f"Input {tensor.name!r} has the type {tensor.dtype}; only numeric inputs can be fed.")
    if isinstance(given, Iterator):
        # A generator can't be read twice, so its samples are kept.
        given = [
            dict(zip(inputs, sample, strict=False)) if isinstance(sample, tuple) else sample
            for sample in itertools.islice(given, options.samples)
        ]
        if not given:
            raise InputError("The loader gave no sample. Have it yield an array, or a dict of arrays by input name.")
    if is_empty(given):
        feeds = {
            name: [random_feed(tensor, i, options, graph.format == "tflite")]
            for i, (name, tensor) in enumerate(inputs.items())
        }
        return Samples(feeds, options.samples or 1)
    feeds = Matcher(graph, options).match(given if isinstance(given, list | tuple) else [given])
    counts = {name: sum(feed.count for feed in found) for name, found in feeds.items()}
    if len(set(counts.values()) - {1}) > 1:
        listed = ", ".join(f"{count} for {name!r}" for name, count in counts.items())
        raise InputError(f"The inputs hold different numbers of samples: {listed}. Give each the same number, or one.")
    count = max(counts.values(), default=1)
    return Samples(feeds, min(count, options.samples or count))


def with_shapes(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> Graph:
    """The graph with these inputs' dynamic axes settled, and equally named axes of the others, for feeding it."""
    settled = graph.copy()
    layers = {layer.name: layer for layer in settled.layers if layer.operator == INPUT}
    sizes: dict[str, set[int]] = {}
    for given, shape in shapes.items():
        name = input_name(graph, given)
        tensor = layers[name].outputs[0]
        if not tensor.fits(shape) or min(shape, default=1) < 1:
            raise InputError(
                f"Input {name!r} is {tensor.describe()} and can't take the shape {list(shape)}. "
                "Only an axis shown as ? can change."
            )
        layers[name].outputs = [replace(tensor, shape=tuple(shape), dynamic_axes=(), rank_known=True)]
        for axis, axis_name in tensor.axis_names:
            sizes.setdefault(axis_name, set()).add(shape[axis])
    # Exporters do give one name to unrelated axes, so a name that was given two sizes settles nothing.
    agreed = {axis_name: min(found) for axis_name, found in sizes.items() if len(found) == 1}
    for layer in layers.values():
        layer.outputs = [_with_named_axes(layer.outputs[0], agreed)]
    return settled


def _with_named_axes(tensor: Tensor, sizes: Mapping[str, int]) -> Tensor:
    found = {axis: sizes[name] for axis, name in tensor.axis_names if name in sizes and axis in tensor.dynamic_axes}
    if not found:
        return tensor
    return replace(
        tensor,
        shape=tuple(found.get(axis, size) for axis, size in enumerate(tensor.shape)),
        dynamic_axes=tuple(axis for axis in tensor.dynamic_axes if axis not in found),
    )
