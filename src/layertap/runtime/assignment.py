"""Giving each layer to the first backend that supports it."""

from collections.abc import Sequence

from layertap.backends.base import Backend
from layertap.base.errors import InputError, RuntimeFailure
from layertap.dialects import dialect, uses_resources
from layertap.graph import Graph, Layer
from layertap.passes.cancel_inverse_conversions import cancel_inverse_conversions
from layertap.passes.compute_in_fp32 import compute_in_fp32, is_narrow
from layertap.passes.conversions import is_conversion
from layertap.passes.runner import run_passes
from layertap.runtime.options import OptimizerOptions
from layertap.runtime.runtime import Runtime
from layertap.runtime.support import Trials


def assign(graph: Graph, names: Sequence[str], options: OptimizerOptions, runtime: Runtime) -> list[str]:
    """Set every layer's backend, and return the warnings."""
    assignment = _Assignment(graph, names, options, runtime)
    if assignment.trials.whole(assignment.backends[0]) is None:
        for layer in graph.layers:
            layer.backend = assignment.backends[0].name
    else:
        assignment.layer_by_layer()
    if options.precision != "float32":
        run_passes(graph, cancel_inverse_conversions)
    return assignment.warnings


class _Assignment:
    def __init__(self, graph: Graph, names: Sequence[str], options: OptimizerOptions, runtime: Runtime) -> None:
        self.graph, self.trials = graph, Trials(graph.copy(), options.model_options)
        self.reference, self.reduced = runtime.backend("reference"), options.precision != "float32"
        self.backends: list[Backend] = []
        self.warnings: list[str] = []
        for backend in [runtime.backend(name) for name in names]:
            try:
                backend.version()
                self.backends.append(backend)
            except InputError as missing:
                self.warnings.append(str(missing))
        if not self.backends:
            raise InputError(" ".join(self.warnings))

    def layer_by_layer(self) -> None:
        graph = self.graph
        folded = {tensor for layer in self.trials.constant for tensor in layer.outputs} - set(graph.outputs)
        placed: list[Layer] = []
        for layer in graph.layers:
            waits = (
                not layer.is_operation or uses_resources(layer) or (layer.outputs and folded.issuperset(layer.outputs))
            )
            layer.backend = None
            placed += [layer] if waits else self._place(layer)
        graph.layers, graph.origin = placed, None
        self._place_resources()
        # Layers of constants go with what reads them, and inputs and outputs with their neighbours.
        users, producers = graph.consumers(), graph.producers()
        for layer in reversed(graph.layers):
            readers = [user for tensor in layer.outputs for user in users[tensor]]
            near = [*readers, *(producers[tensor] for tensor in layer.operands if tensor in producers)]
            layer.backend = layer.backend or next(
                (neighbour.backend for neighbour in near if neighbour.backend), self.backends[0].name
            )

    def _place(self, layer: Layer) -> list[Layer]:
        """The layer with its backend set, and with casts around it if that backend needs them."""
        glue = is_conversion(layer)
        refusals: dict[str, str] = {}
        for backend in self.backends:
            if (reason := self.trials.part(backend, [layer])) is None:
                return self._settle([layer], backend, {} if glue else refusals)
            if self.reduced and is_narrow(layer):
                before, wide, after = compute_in_fp32(self.graph, layer)
                if (reason := self.trials.part(backend, [wide])) is None:
                    wrapped = [placed for cast in before for placed in self._place(cast)]
                    wrapped += self._settle([wide], backend, refusals)
                    return wrapped + [placed for cast in after for placed in self._place(cast)]
            refusals[backend.name] = reason
        if (glue or dialect(layer).only_on_reference(layer)) and self.trials.part(self.reference, [layer]) is None:
            return self._settle([layer], self.reference, {} if glue else refusals)
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in refusals.items())
        raise RuntimeFailure(
            ", ".join(refusals),
            "refused",
            f"Layer {layer.name} of type {layer.operator} is not supported on any preferred backend.{reasons}",
        )

    def _settle(self, layers: list[Layer], backend: Backend, refusals: dict[str, str]) -> list[Layer]:
        for layer in layers:
            layer.backend = backend.name
        self.warnings += [
            f"Layer {layers[0].name} of type {layers[0].operator} is not supported on requested backend {name} "
            f"(reason: {reason}), falling back to {backend.name}."
            for name, reason in refusals.items()
        ]
        return layers

    def _place_resources(self) -> None:
        """Variables live in one interpreter, so all their layers must be in one partition; else on the reference."""
        operations = self.graph.operations
        group = [layer for layer in operations if uses_resources(layer)]
        if not group:
            return
        span = operations[operations.index(group[0]) : operations.index(group[-1]) + 1]
        between = {layer.backend for layer in span} - {None}
        refusals: dict[str, str] = {}
        for backend in self.backends:
            if backend is self.reference:
                break
            split = "its variables would be split over several partitions" if between - {backend.name} else None
            if (reason := split or self.trials.part(backend, span)) is None:
                self._settle(group, backend, refusals)
                return
            refusals[backend.name] = reason
        self._settle(group, self.reference, refusals)
