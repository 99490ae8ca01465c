"""A real backend with a fault put into it, for the demo and for tests."""

from collections.abc import Callable, Mapping
from typing import Any

from layertap.backends.base import Backend, Program
from layertap.graph import Graph


class Planted(Backend):
    """The runtime really runs, but on a graph that `damage` has edited behind the caller's back."""

    def __init__(self, inner: Backend, damage: Callable[[Graph], object]) -> None:
        self.name, self._inner, self._damage = inner.name, inner, damage

    def version(self) -> str:
        return f"{self._inner.version()} with a planted fault"

    def cpu(self) -> str | None:
        return self._inner.cpu()

    def load(self, graph: Graph, options: Mapping[str, Any]) -> Program:
        damaged = graph.copy()
        self._damage(damaged)
        return self._inner.load(damaged, options)

    def reproducer(self, options: Mapping[str, Any]) -> str:
        return self._inner.reproducer(options)

    def model_file(self, graph: Graph) -> bytes:
        return self._inner.model_file(graph)

    def close(self) -> None:
        self._inner.close()
