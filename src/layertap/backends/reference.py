"""The exact reference as a backend."""

from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

from layertap.backends.base import Backend, Program
from layertap.errors import InputError, RuntimeFailure
from layertap.graph import Array, Graph
from layertap.reference import Evaluator, Unsupported, knows


class Reference(Backend):
    name = "reference"

    def version(self) -> str:
        return f"layertap {metadata.version('layertap')}"

    def load(self, graph: Graph, options: Mapping[str, Any]) -> Program:
        if options:
            raise InputError(f"reference has no option {next(iter(options))!r}. It takes none.")
        for layer in (layer for each in (graph, *graph.bodies()) for layer in each.operations):
            if not knows(layer):
                raise RuntimeFailure(self.name, "refused", f"it has no {layer.operator}")
        return _ReferenceProgram(graph)


class _ReferenceProgram(Program):
    def __init__(self, graph: Graph) -> None:
        self._graph, self._evaluator = graph, Evaluator()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            # Copies, since an output may be a view of an input or of the model's file.
            return [each.copy() for each in self._evaluator.run(self._graph, inputs)]
        except Unsupported as error:
            raise RuntimeFailure(Reference.name, "refused", str(error)) from error

    def reset(self) -> None:
        self._evaluator.state.clear()
