"""A graph whose random layers give what they drew in another run, so that the two runs can be compared."""

from dataclasses import dataclass, replace

from layertap.dialects import dialect, draws_random
from layertap.graph import INPUT, Graph, Layer, Tensor, input_layer
from layertap.judging.observation import Sample, Values


@dataclass(frozen=True)
class Pinned:
    #: Its other layers and its tensors are the original's own.
    graph: Graph
    #: For each tensor that was drawn, the name of the input that stands for it.
    names: dict[Tensor, str]

    def sample(self, sample: Sample, drawn: Values) -> Sample:
        return {**sample, **{name: drawn[tensor] for tensor, name in self.names.items()}}


def drawn_in(graph: Graph, observed: Values) -> Values:
    """The results of the random layers, where all of a layer's were observed, and can be fed to the model."""
    random = (layer for layer in graph.operations if draws_random(layer))
    seen = (layer for layer in random if all(t in observed and t.fits(observed[t].shape) for t in layer.outputs))
    return {tensor: observed[tensor].copy() for layer in seen for tensor in layer.outputs}


def pinned(graph: Graph, drawn: Values) -> Pinned:
    if not drawn:
        return Pinned(graph, {})
    inputs: dict[Tensor, Layer] = {}
    layers: list[Layer] = []
    for layer in graph.layers:
        if not (layer.outputs and layer.outputs[0] in drawn):
            layers.append(layer)
            continue
        for tensor in layer.outputs:
            source = tensor
            if not tensor.rank_known:
                # Some runtimes take no input whose number of axes is open.
                shape, name = drawn[tensor].shape, f"{tensor.name}:drawn"
                source = Tensor(name, shape, tensor.dtype, dynamic_axes=tuple(range(len(shape))))
                layers.append(dialect(graph).make_cast(source, tensor, name))
            inputs[tensor] = input_layer(source)
    # The model's own inputs keep their positions.
    after = max((position + 1 for position, layer in enumerate(layers) if layer.operator == INPUT), default=0)
    layers[after:after] = inputs.values()
    return Pinned(replace(graph, layers=layers), {tensor: layer.name for tensor, layer in inputs.items()})
