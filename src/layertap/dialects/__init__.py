"""What a layer means, whatever its format. Everything above asks here instead of testing operator names."""

import importlib

from layertap.dialects.base import Dialect
from layertap.graph import Graph, Layer, Tensor

_DIALECTS: dict[str, Dialect] = {}


def dialect(owner: Graph | Layer) -> Dialect:
    if owner.format not in _DIALECTS:
        # Users of one format never load the other's schema.
        module = importlib.import_module(f"layertap.dialects.{owner.format}")
        _DIALECTS[owner.format] = module.Onnx() if owner.format == "onnx" else module.TFLite()
    return _DIALECTS[owner.format]


def is_recurrent(layer: Layer) -> bool:
    return any(word in layer.operator for word in ("LSTM", "RNN", "GRU"))


def is_stateful(layer: Layer) -> bool:
    """Whether the layer, or a body of it, reads or writes something that outlives an inference."""
    return any(dialect(layer).has_state(each) for each in _with_bodies(layer))


def uses_resources(layer: Layer) -> bool:
    """Whether that state is shared with other layers, by handle."""
    return any(tensor.dtype == "resource" for each in _with_bodies(layer) for tensor in (*each.operands, *each.outputs))


def _with_bodies(layer: Layer) -> list[Layer]:
    bodies = Graph([layer]).bodies() if layer.subgraphs else []
    return [layer, *(each for body in bodies for each in body.operations)]


def constant_layers(graph: Graph) -> set[Layer]:
    """The operations whose results don't depend on any input. Runtimes fold these, and may never write them."""
    layers: set[Layer] = set()
    folded: set[Tensor] = set()
    for layer in graph.operations:
        fixed = all(tensor.constant is not None or tensor in folded for tensor in layer.operands)
        if fixed and not is_stateful(layer) and not dialect(layer).is_random(layer):
            layers.add(layer)
            folded.update(layer.outputs)
    return layers


def feedable(graph: Graph) -> set[Tensor]:
    """The tensors at which a graph can be cut: a runtime can hand them over, and take them as inputs."""
    constant = constant_layers(graph)
    made = (tensor for layer in graph.layers if layer not in constant for tensor in layer.outputs)
    return set(filter(dialect(graph).can_tap, made))


def multiplies_inside(layer: Layer) -> bool:
    """Whether the layer does several matrix products, whose operands are not its own inputs."""
    return any(word in layer.operator for word in ("Attention", "LSTM", "GRU", "RNN", "SVDF"))


def draws_random(layer: Layer) -> bool:
    """Whether the layer, or a body of it, may give another result each time."""
    return any(dialect(layer).is_random(inner) for inner in _with_bodies(layer))


def channel_axis(layer: Layer, rank: int) -> int:
    """The likely one of its output. ONNX's images are channels-first, and its sequences channels-last."""
    image = rank > 3 or (rank == 3 and any(word in layer.operator for word in ("Conv", "Pool")))
    return 1 if layer.format == "onnx" and image else max(0, rank - 1)


__all__ = [
    "Dialect",
    "channel_axis",
    "constant_layers",
    "dialect",
    "draws_random",
    "feedable",
    "is_stateful",
    "multiplies_inside",
    "uses_resources",
]
