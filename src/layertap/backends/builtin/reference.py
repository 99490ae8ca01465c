"""The exact reference as a backend."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from layertap.backends.base import Backend, Program
from layertap.backends.worker.entry import Entry, Internals
from layertap.base.errors import InputError, RuntimeFailure

if TYPE_CHECKING:
    from layertap.graph import Array, Graph, Layer, Tensor


class Reference(Backend):
    name = "reference"

    def version(self) -> str:
        return "built in"

    def load(self, graph: Graph, options: Mapping[str, Any]) -> Program:
        from layertap.reference import knows

        if options:
            raise InputError(f"reference has no option {next(iter(options))!r}. It takes none.")
        for layer in (layer for part in (graph, *graph.bodies()) for layer in part.operations):
            if not knows(layer):
                raise RuntimeFailure(self.name, "refused", f"it has no {layer.operator}")
        return _ReferenceProgram(graph)


class _ReferenceProgram(Program):
    def __init__(self, graph: Graph) -> None:
        from layertap.reference import Evaluator

        self._graph, self._evaluator = graph, Evaluator()
        self._by_layer = False

    def run(self, inputs: Sequence[Array], targets: Sequence[Array | None] = ()) -> list[Array]:
        import numpy as np

        from layertap.reference import Unsupported

        into = {
            tensor: target for tensor, target in zip(self._graph.outputs, targets, strict=False) if target is not None
        }
        clock = [time.perf_counter()]

        def step(layer: Layer, values: dict[Tensor, Array]) -> None:
            for expected in self._evaluator.expect(layer, values):
                target = into.get(expected.tensor)
                if target is None or target.shape != expected.value.shape:
                    values[expected.tensor] = expected.stored
                else:
                    values[expected.tensor] = expected.store(target)
            clock.append(time.perf_counter())

        try:
            outputs = self._evaluator.run(self._graph, inputs, step)
        except Unsupported as error:
            raise RuntimeFailure(Reference.name, "refused", str(error)) from error
        self.seconds, self.layer_seconds = clock[-1] - clock[0], np.diff(clock).tolist() if self._by_layer else None
        # Any other output may be a view of an input, of state, or of the model's file.
        return [
            output if output is into.get(tensor) else output.copy()
            for tensor, output in zip(self._graph.outputs, outputs, strict=True)
        ]

    def time_layers(self) -> None:
        self._by_layer = True

    def share_state(self, other: Program) -> None:
        assert isinstance(other, _ReferenceProgram)
        self._evaluator = other._evaluator

    def reset(self) -> None:
        self._evaluator.state.clear()


ENTRY = Entry(
    name=Reference.name,
    summary="layertap's exact arithmetic",
    formats=("tflite", "onnx"),
    internals=Internals(rank=0, open=lambda timeout, remote: Reference()),
)
