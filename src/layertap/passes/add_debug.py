"""Debug layers: the one way in which layertap sees inside a model."""

from collections.abc import Collection
from dataclasses import replace

from layertap.dialects import constant_layers, dialect
from layertap.graph import DEBUG, OUTPUT, Graph, Layer, Tensor


def tappable(graph: Graph) -> dict[Tensor, Layer]:
    """The tensors that a runtime can be trusted to hand over, with their layers."""
    # A runtime folds layers of constants, and may then return garbage for them. The reference computes those instead.
    if folded := constant_layers(graph):
        from layertap.reference import knows

        folded = set(filter(knows, folded))
    return {
        tensor: layer
        for layer in graph.layers
        if layer.operator not in (OUTPUT, DEBUG) and layer not in folded
        for tensor in layer.outputs
        if dialect(graph).can_tap(tensor) or (layer.backend == "reference" and tensor.is_numeric)
    }


def add_debug(graph: Graph, only: Collection[Layer] | None = None) -> bool:
    """Put a debug layer after each output of every layer, or of `only` these. An output that has one keeps it."""
    tapped = {layer.operands[0] for layer in graph.layers if layer.operator == DEBUG}
    wanted = tappable(graph).keys() - tapped
    passed_on: dict[Tensor, Tensor] = {}
    layers = []
    for layer in graph.layers:
        layer.rewire(passed_on)
        layers.append(layer)
        for slot, tensor in enumerate(layer.outputs):
            if tensor in wanted and (only is None or layer in only):
                passed_on[tensor] = replace(tensor)
                name = f"DebugLayerAfter{layer.name}" + (f"_{slot}" if slot else "")
                layers.append(
                    Layer(DEBUG, [tensor], [passed_on[tensor]], name=name, format=graph.format, backend="reference")
                )
    graph.layers = layers
    return bool(passed_on)


def without_debug(graph: Graph) -> tuple[Graph, list[Tensor]]:
    """A copy of the graph with no debug layers, and the tensors that they tapped, in order."""
    taps = {layer.outputs[0]: layer.operands[0] for layer in graph.layers if layer.operator == DEBUG}
    plain = replace(graph, layers=[layer.copy() for layer in graph.layers if layer.operator != DEBUG])
    if taps:
        plain.replace_uses(taps)
    return plain, list(taps.values())
