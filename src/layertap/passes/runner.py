"""Running passes, and what they share."""

from collections.abc import Callable

from layertap.dialects import is_stateful
from layertap.graph import Graph, Tensor

Pass = Callable[[Graph], bool]


def run_passes(graph: Graph, *passes: Pass) -> bool:
    """Run each pass once. A pass only rewires; layers that it leaves unused are removed here."""
    changed = False
    for rewrite in passes:
        if rewrite(graph):
            changed, graph.origin = True, None
            _sweep(graph)
            if problem := graph.problem():
                raise AssertionError(f"The pass {getattr(rewrite, '__name__', rewrite)} broke the graph: {problem}")
    return changed


def _sweep(graph: Graph) -> None:
    needed: set[Tensor] = set()
    kept = []
    for layer in reversed(graph.layers):
        if not layer.is_operation or not needed.isdisjoint(layer.outputs) or is_stateful(layer):
            kept.append(layer)
            needed.update(layer.operands)
    graph.layers = kept[::-1]
