"""A graph that the suspect has loaded as one network, with debug layers."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from layertap.dialects import is_stateful
from layertap.graph import Array, Graph, Layer, Tensor
from layertap.probing.suspect import Suspect
from layertap.runtime.optimize import plan


class TappedGraph:
    def __init__(self, suspect: Suspect, graph: Graph, taps: bool | Collection[Layer], spill_above: int) -> None:
        """Results of more than `spill_above` bytes in all come as views of a mapped file."""
        network = plan(graph, [suspect.backend], replace(suspect.options, debug=taps), suspect.runtime)
        self._inputs, self._outputs, self._seen = graph.named_inputs(), graph.named_outputs(), dict[Tensor, Array]()
        self._has_state, self._used = any(map(is_stateful, graph.operations)), False
        own = {tensor.name: tensor for tensor in graph.producers()}
        by_guid = {layer.guid: layer for layer in network.graph.layers}

        def keep(guid: int, slot: int, values: Array) -> None:
            if tensor := own.get(by_guid[guid].outputs[slot].name):
                # A tensor that a pass has narrowed is judged as the float32 that the model says it is.
                self._seen[tensor] = (
                    values if by_guid[guid].outputs[slot].dtype == tensor.dtype else tensor.stored(values)
                )

        self.loaded = suspect.runtime.load(network, dump=False)
        self.loaded.on_debug(keep)
        self.loaded.spill_above(spill_above)
        elsewhere = {layer.name for layer in network.graph.operations if layer.backend != suspect.backend}
        self.stand_ins = {layer for layer in graph.operations if layer.name in elsewhere}

    def run(self, sample: Mapping[str, Array], fresh: bool = True) -> dict[Tensor, Array]:
        if fresh and self._has_state and self._used:
            self.loaded.reset()
        self._used = True
        try:
            outputs = self.loaded.run(sample)
            results = self._seen | {tensor: outputs[name] for name, tensor in self._outputs.items()}
        finally:
            # The callback holds this in a circle, which must not keep the tensors.
            self._seen = {}
        # A map, a sequence or text comes as an empty array of objects.
        numbers = {tensor: values for tensor, values in results.items() if not values.dtype.hasobject}
        return numbers | {tensor: sample[name] for name, tensor in self._inputs.items()}

    def close(self) -> None:
        self.loaded.close()
