"""One inference's items against their tensors' types and shapes: every way to read each, or why there is none."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from layertap.base.errors import InputError
from layertap.dumps import decoding
from layertap.dumps.closeness import exact_values
from layertap.dumps.recording import Item, Recording
from layertap.graph import Array, Graph, Tensor

#: What is assumed of the type, and of the layout.
Assumption = tuple[str, str]
Readings = dict[Tensor, dict[Assumption, Array]]


@dataclass(frozen=True)
class Fitting:
    graph: Graph
    recording: Recording
    #: The names of records that are left out as damaged go here, and sentences on others that are left out.
    damaged: dict[str, None]
    doubts: dict[str, None]

    def readings(self, found: dict[Tensor, Item], fed: Mapping[Tensor, Array]) -> Readings:
        options: Readings = {}
        shapes = {}
        for tensor in (tensor for tensor in self.graph.inputs if tensor in found):
            item = found[tensor]
            shape = item.values.shape if item.shaped and tensor.fits(item.values.shape) else tensor.shape
            shapes[tensor] = fed[tensor].shape if tensor in fed else shape
            options |= self._of_one(item, tensor, shapes[tensor], strict=True)
        inner = [tensor for tensor in found if tensor not in self.graph.inputs]
        needs_shapes = any(tensor.dynamic_axes or not (tensor.rank_known and tensor.shape) for tensor in inner)
        plain = {**fed, **choose(options, (decoding.PLAIN, decoding.PLAIN))}
        known = exact_values(self.graph, plain) if needs_shapes else {}
        for tensor in inner:
            shapes[tensor] = known[tensor].shape if tensor in known else tensor.shape
            options |= self._of_one(found[tensor], tensor, shapes[tensor], strict=False)
        for tensor in (tensor for tensor in found if tensor not in options):
            self._leave_out(found[tensor], tensor, shapes[tensor], most_fit=2 * len(options) >= len(found))
        for tensor in options:
            self._require_one_version(found[tensor], tensor, shapes[tensor], options[tensor])
        self._require_this_model(options, known)
        return options

    def _of_one(self, item: Item, tensor: Tensor, shape: tuple[int, ...], strict: bool) -> Readings:
        found = {} if item.damaged else decoding.readings(item, tensor, shape, self.graph.format)
        return {tensor: found} if found and not (strict and next(iter(found.values())).shape != shape) else {}

    def _leave_out(self, item: Item, tensor: Tensor, shape: tuple[int, ...], most_fit: bool) -> None:
        """For an item that doesn't fit its tensor. That is an error, unless the rest of the dump can do without."""
        count, name = math.prod(shape), item.name[:60]
        most = count * np.dtype(tensor.dtype).itemsize if item.kind == "hex" else count
        unfit = None if item.damaged or item.unverified else decoding.no_real_values(item, tensor, count)
        if item.last and item.values.size < most:
            self.recording.was_cut(repr(name))
        elif item.damaged or (item.unverified and most_fit):
            self.damaged[name] = None
        elif unfit and most_fit and tensor not in self.graph.inputs:
            self.doubts[f"{name!r} {unfit}, so it was left out. It is not what the layer stored"] = None
        else:
            unit = "bytes" if item.kind == "bytes" else "values"
            held = f"has shape {list(item.values.shape)}" if item.shaped else f"has {item.values.size:,} {unit}"
            if item.kind != "bytes" and item.values.size == count:
                held += " with values out of range"
            raise InputError(
                f"{self.recording.path}: {name!r} {unfit or held}, but the model's {tensor.name[:60]!r} is "
                f"{tensor.dtype} {list(shape)}. Check that the dump is whole, and that it is this model's."
            )

    def _require_one_version(
        self, item: Item, tensor: Tensor, shape: tuple[int, ...], readings: Mapping[Assumption, Array]
    ) -> None:
        for rival in item.rivals:
            relative, absolute = (2 * max(pair) for pair in zip(item.blur, rival.blur, strict=True))
            pairs = itertools.product(
                readings.values(), decoding.readings(rival, tensor, shape, self.graph.format).values()
            )
            if not any(a.shape == b.shape and np.allclose(a, b, relative, absolute, equal_nan=True) for a, b in pairs):
                both = " and ".join(repr((each.file.name if each.file else each.name)[:60]) for each in (item, rival))
                raise InputError(
                    f"{self.recording.path}: {both} are both the model's {tensor.name[:60]!r}, and they differ. "
                    "Remove the stale one, or leave it out with --map."
                )

    def _require_this_model(self, options: Readings, known: Mapping[Tensor, Array]) -> None:
        """One wrong shape is a fault, which later layers inherit. Wrong shapes from the start are another model."""
        ordered = [tensor for layer in self.graph.operations for tensor in layer.outputs if tensor in options]
        wrong = [
            t for t in ordered if next(iter(options[t].values())).shape != (known[t].shape if t in known else t.shape)
        ]
        if len(ordered) > 2 and ordered[0] in wrong and 2 * len(wrong) > len(ordered):
            shape = list(next(iter(options[wrong[0]].values())).shape)
            raise InputError(
                f"{self.recording.path} looks like another model's dump: {len(wrong)} of its "
                f"{len(ordered)} tensors have other "
                f"shapes, such as {wrong[0].name!r} with {shape} for {wrong[0].describe()}. Give the model "
                f"that it came from."
            )


def choose(options: Readings, wanted: Assumption, assumed: dict[str, None] | None = None) -> dict[Tensor, Array]:
    values = {}
    for tensor, found in options.items():
        key = max(found, key=lambda key: (key[0] == wanted[0]) + (key[1] == wanted[1]))
        values[tensor] = found[key]
        if assumed is not None:
            assumed |= dict.fromkeys(filter(None, key))
    return values
