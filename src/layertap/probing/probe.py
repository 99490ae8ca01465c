"""Running a graph on the backend under test, through debug layers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

from layertap.dialects import is_stateful
from layertap.graph import Array, Graph, Layer, Tensor
from layertap.runtime.optimize import plan
from layertap.runtime.options import OptimizerOptions
from layertap.runtime.runtime import Runtime


@dataclass(frozen=True)
class Suspect:
    """A backend, and how it is to run."""

    runtime: Runtime
    backend: str
    options: OptimizerOptions


class Probe:
    """A graph, loaded with taps on all layers, on some, or on none."""

    def __init__(self, suspect: Suspect, graph: Graph, taps: bool | Collection[Layer]) -> None:
        network = plan(graph, [suspect.backend], replace(suspect.options, debug=taps), suspect.runtime)
        self._inputs, self._outputs, self._seen = graph.named_inputs(), graph.named_outputs(), dict[Tensor, Array]()
        self._graph = graph
        self._has_state, self._used = any(map(is_stateful, graph.operations)), False
        own = {tensor.name: tensor for tensor in graph.producers()}
        by_guid = {layer.guid: layer for layer in network.graph.layers}

        def keep(guid: int, slot: int, values: Array) -> None:
            if tensor := own.get(by_guid[guid].outputs[slot].name):
                # A tensor that a pass has narrowed is judged as the float32 that the model says it is.
                self._seen[tensor] = (
                    values if by_guid[guid].outputs[slot].dtype == tensor.dtype else tensor.stored(values)
                )

        self._loaded = suspect.runtime.load(network, dump=False)
        self._loaded.on_debug(keep)
        self.integer_kernels, self.precision = self._loaded.integer_kernels, self._loaded.precision
        elsewhere = {layer.name for layer in network.graph.operations if layer.backend != suspect.backend}
        #: The layers that the backend can't read, and that the reference ran for it.
        self.stand_ins = {layer for layer in graph.operations if layer.name in elsewhere}
        #: The layers that a delegate took, or None if there is no delegate.
        self.delegated: set[Layer] | None = None
        if self._loaded.delegated is not None:
            names = {layer.name for layer in self._loaded.delegated}
            self.delegated = {layer for layer in graph.operations if layer.name in names}

    def run(self, sample: Mapping[str, Array], fresh: bool = True) -> dict[Tensor, Array]:
        """The inputs, the taps and the outputs of one inference. `fresh` forgets earlier ones first."""
        if fresh and self._has_state and self._used:
            self._loaded.reset()
        self._used, self._seen = True, {}
        outputs = self._loaded.run(sample)
        results = {tensor: outputs[name] for name, tensor in self._outputs.items()}
        # A map, a sequence or text comes as an empty array of objects.
        numbers = {tensor: values for tensor, values in (self._seen | results).items() if not values.dtype.hasobject}
        return numbers | {tensor: sample[name] for name, tensor in self._inputs.items()}

    def unfused(self) -> set[Layer] | None:
        """The layers whose outputs all outlive the runtime's optimizer, so that tapping them leaves its kernels alone.

        None if the runtime can't tell. Ask a probe that has no taps, while it is open.
        """
        names = self._loaded.surviving()
        if names is None:
            return None
        return {
            layer
            for layer in self._graph.operations
            if all(tensor.name in names for tensor in layer.outputs if tensor.dtype != "omitted")
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        # The callback holds this in a circle, which must not keep the tensors.
        self._seen = {}
        self._loaded.close()
