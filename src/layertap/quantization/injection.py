"""The float model with errors added to its tensors. One load serves every question of what an error does."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from layertap.dialects import dialect, feedable
from layertap.graph import Array, Graph, Layer, Tensor, input_layer, output_layer
from layertap.probing.probe import Suspect
from layertap.probing.quiet import quiet_probe
from layertap.quantization.comparison import Comparison, real_outputs
from layertap.quantization.pairing.pair import Values

#: Where an error goes: into a tensor, for one reader of it or, with None, for all.
Place = tuple[Tensor, Layer | None]
Errors = dict[Place, Array]
#: Values below this are masks. An error that is added to one would cancel all its digits.
_MASKED = -1e7


class Injector:
    def __init__(
        self, comparison: Comparison, places: Collection[Place], fast: Suspect, stack: contextlib.ExitStack
    ) -> None:
        self._comparison, twin = comparison, comparison.twin
        possible = feedable(twin)
        self._inputs = {
            place: self._input(place[0], f"layertap/error/{number}")
            for number, place in enumerate(dict.fromkeys(places))
            if place[0] in possible and place[0].dtype == "float32"
        }
        graph, self._disturbed = self._with_errors(twin)
        self._probe = stack.enter_context(quiet_probe(fast, graph, False))

    def _input(self, tensor: Tensor, name: str) -> Tensor:
        """ONNX takes a single 0 where there is no error. TFLite wants the whole shape."""
        if self._comparison.twin.format == "onnx":
            return Tensor(name, (), "float32", rank_known=False)
        return replace(tensor, name=name, source=None)

    def _with_errors(self, twin: Graph) -> tuple[Graph, dict[Tensor, Tensor]]:
        layers, disturbed = [*map(input_layer, self._inputs.values())], dict[Tensor, Tensor]()

        def add(tensor: Tensor, place: Place) -> Tensor:
            error = self._inputs[place]
            result = replace(tensor, name=f"{error.name}/added", source=None)
            layer = dialect(twin).make("Add" if twin.format == "onnx" else "ADD", [tensor, error], result.name)
            layers.append(layer.copy(outputs=[result]))
            return result

        for layer in twin.layers:
            reads = {tensor: disturbed.get(tensor, tensor) for tensor in layer.operands}
            reads |= {
                tensor: add(now, (tensor, layer)) for tensor, now in reads.items() if (tensor, layer) in self._inputs
            }
            layers.append(layer.copy())
            layers[-1].rewire(reads)
            disturbed |= {each: add(each, (each, None)) for each in layer.outputs if (each, None) in self._inputs}
        ends = [disturbed.get(each, each) for each in self._comparison.ends if each and each not in twin.outputs]
        return Graph([*layers, *map(output_layer, ends)], format=twin.format), disturbed

    def outputs(self, values: Values, errors: Mapping[Place, Array]) -> list[Array | None]:
        """`values` are the twin's own, on one sample."""
        twin = self._comparison.twin
        feeds = {name: values[tensor] for name, tensor in twin.named_inputs().items()}
        for place, entry in self._inputs.items():
            exact = values[place[0]]
            if place in errors:
                feeds[entry.name] = np.where(exact < _MASKED, 0, errors[place]).astype(np.float32, copy=False)
            else:
                feeds[entry.name] = np.zeros(exact.shape if entry.rank_known else (), np.float32)
        found = self._probe.run(feeds)
        return real_outputs([each and self._disturbed.get(each, each) for each in self._comparison.ends], found)
