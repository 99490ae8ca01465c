"""`convert`: a dump in any format, as snapshots that any writer takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.dumps.matching import Matched
from layertap.dumps.reader import open_dump
from layertap.dumps.recording import Item
from layertap.dumps.snapshot import Entry, Snapshot
from layertap.graph import Graph, Tensor
from layertap.inputs import Samples


def snapshots(
    path: PathLike, graph: Graph | None, given: Samples | None, mapping: Mapping[str, str | None] | None
) -> tuple[list[Snapshot], list[str]]:
    """The inferences, and notes on what was assumed or left out. With a model, tensors get its names and types."""
    if graph is None:
        recording = open_dump(path)
        found = [Snapshot([_entry(item) for item in items]) for items in recording if items]
        if not found:
            raise InputError(f"{path} ({recording.format}) holds no whole tensor. Check that it is a dump.")
        return found, list(recording.notes)
    matched, producers, found = Matched(graph, path, mapping, given), graph.producers(), []
    for guid, layer in enumerate(graph.layers):
        layer.guid = guid
    for observation in matched:
        inner = [tensor for tensor in producers if tensor not in (*graph.inputs, *graph.outputs)]
        roles: dict[Any, list[Tensor]] = {"input": graph.inputs, "inner": inner, "output": graph.outputs}
        entries = [
            Entry(
                tensor.name,
                observation.values[tensor],
                tensor,
                role,
                producers[tensor],
                producers[tensor].outputs.index(tensor),
            )
            for role, tensors in roles.items()
            for tensor in tensors
            if tensor in observation.values and tensor in producers
        ]
        found.append(Snapshot(entries))
    left_out = [f"Left out, as they match no tensor: {', '.join(matched.unmatched)}."] * bool(matched.unmatched)
    return found, [*matched.recording.notes, *(f"Assumed: {each}." for each in matched.assumed), *left_out]


def _entry(item: Item) -> Entry:
    if item.kind in ("bytes", "hex"):
        raise InputError(f"Nothing says what type and shape the bytes of {item.name!r} have. Give --model.")
    # Text has no type, and float32 holds all that 6 digits do.
    values = item.values.astype(np.float32 if item.kind == "numbers" else item.values.dtype.newbyteorder("="))
    name = item.name + (f" slot {item.slot}" if item.slot else "")
    return Entry(name, values, Tensor(name, values.shape, values.dtype.name), item.side or "output")
