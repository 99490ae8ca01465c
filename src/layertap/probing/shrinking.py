"""Searching among the layers of a graph."""

from collections.abc import Callable, Collection, Iterator, Sequence

from layertap.graph import Graph, Layer


def chunks(layers: Sequence[Layer]) -> Iterator[set[Layer]]:
    """Halves, quarters and so on, down to single layers."""
    size = len(layers)
    while size:
        size = (size + 1) // 2
        yield from (set(layers[start : start + size]) for start in reversed(range(0, len(layers), size)))
        size = 0 if size == 1 else size


def shrink(layers: list[Layer], keep: Collection[Layer], shows: Callable[[list[Layer]], object]) -> list[Layer]:
    """Drop layers for as long as the rest `shows` the trouble. In the end, no single one can go."""
    while True:
        for dropped in chunks([layer for layer in layers if layer not in keep]):
            rest = [layer for layer in layers if layer not in dropped]
            if rest and shows(rest):
                layers = rest
                break
        else:
            return layers


def neighbourhoods(graph: Graph, core: Collection[Layer]) -> Iterator[list[Layer]]:
    """The layers, then all within 1, 2, 4 and more steps of them, and at last the whole graph."""
    producers, users = graph.producers(), graph.consumers()
    reached, edge, steps = set(core), set(core), 0
    while edge:
        if steps.bit_count() <= 1:
            yield [layer for layer in graph.operations if layer in reached]
        before = {producers[tensor] for layer in edge for tensor in layer.operands if tensor in producers}
        edge = (before | {each for layer in edge for tensor in layer.outputs for each in users[tensor]}) - reached
        reached, steps = reached | edge, steps + 1
    yield graph.operations
