"""`instrument`: a model whose outputs include its inner tensors, for a device that dumps only outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from layertap.base.errors import InputError
from layertap.commands.selection import selected
from layertap.dialects import dialect
from layertap.dumps.names import inner_tensors
from layertap.graph import Graph, Tensor, numpy_type, output_layer
from layertap.passes.add_debug import add_debug, without_debug


@dataclass
class Exposed:
    position: int
    name: str
    layer: int | None
    operator: str
    type: str
    bytes: int


def _bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape) * numpy_type(tensor.dtype).itemsize


def instrumented(graph: Graph, layers: Sequence[str] = (), budget: int | None = None) -> tuple[Graph, list[Exposed]]:
    """The model's own outputs keep their positions, and the added ones follow in the order computed."""
    grouped = dialect(graph).grouped(graph).copy()
    producers = grouped.producers()
    tensors = _chosen(grouped, layers) if layers else inner_tensors(grouped)
    if budget is not None:
        tensors = _within(tensors, budget)
    add_debug(grouped, {producers[tensor] for tensor in tensors})
    taps = set(without_debug(grouped)[1]) & set(tensors)
    result = graph.copy()
    result.layers += [output_layer(tensor) for tensor in tensors if tensor in taps]
    makers = [producers.get(tensor) for tensor in result.outputs]
    return result, [
        Exposed(
            position,
            tensor.name,
            maker.index if maker else None,
            maker.operator if maker else "",
            tensor.describe(),
            _bytes(tensor),
        )
        for position, (tensor, maker) in enumerate(zip(result.outputs, makers, strict=True))
    ]


def _chosen(graph: Graph, wanted: Sequence[str]) -> list[Tensor]:
    picked = {tensor for outputs in selected(graph, wanted).values() for tensor in outputs}
    return [tensor for tensor in inner_tensors(graph) if tensor in picked]


def _within(tensors: list[Tensor], budget: int) -> list[Tensor]:
    """Short regions hide the least, so keep splitting the longest one at a small tensor near its middle."""
    if any(not tensor.rank_known or set(tensor.dynamic_axes) - {0} for tensor in tensors):
        raise InputError("Some tensors' sizes depend on the input, so no budget can be kept. Choose with --layers.")
    sizes, taken, gaps = [*map(_bytes, tensors)], set[int](), [(0, len(tensors))]
    while gaps:
        gaps.remove(gap := max(gaps, key=lambda gap: gap[1] - gap[0]))
        middle = (gap[0] + gap[1] - 1) / 2
        if affordable := [i for i in range(*gap) if sizes[i] <= budget]:
            best = min(affordable, key=lambda i: sizes[i] * (1 + 4 * abs(i - middle) / (gap[1] - gap[0])) ** 2)
            taken.add(best)
            budget -= sizes[best]
            gaps += [(gap[0], best), (best + 1, gap[1])]
    if tensors and not taken:
        raise InputError(f"No tensor fits the budget: the smallest takes {min(sizes):,} bytes. Raise it.")
    return [tensors[i] for i in sorted(taken)]
