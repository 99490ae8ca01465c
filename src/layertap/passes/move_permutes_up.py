"""A permute moves in front of the element-wise layer that feeds it, where it may meet its inverse."""

import math
from dataclasses import replace

from layertap.dialects import dialect
from layertap.graph import Constant, Graph, Layer, Tensor, permute


def move_permutes_up(graph: Graph) -> bool:
    """The element-wise layer keeps its name, and now gives the permute's tensor."""
    meaning, producers, users = dialect(graph), graph.producers(), graph.consumers()
    names = {tensor.name for tensor in producers} | {layer.name for layer in graph.layers}
    in_front: dict[Layer, list[Layer]] = {}
    gone: set[Layer] = set()
    pending = [layer for layer in graph.layers if meaning.permutation(layer) is not None]
    while pending:
        mover = pending.pop()
        order, source = meaning.permutation(mover) or (), mover.operands[0]
        layer = producers.get(source)
        if layer is None or len(users[source]) != 1 or not meaning.is_elementwise(layer):
            continue
        if not all(_can_permute(tensor, len(order)) for tensor in layer.operands):
            continue
        gone.add(mover)
        layer.outputs = mover.outputs
        moved = {}
        for tensor in dict.fromkeys(layer.operands):
            if math.prod(tensor.shape) == 1 and not tensor.dynamic_axes:
                continue
            name = _unused("moved_up-" + mover.name.removeprefix("moved_up-"), names)
            moved[tensor] = replace(permute(_with_rank(tensor, len(order)), order), name=name)
            if tensor.constant is None:
                copy = meaning.make_permute(tensor, moved[tensor], order, name)
                in_front.setdefault(layer, []).append(copy)
                pending.append(copy)
        layer.rewire(moved)
    graph.layers = [
        placed for layer in graph.layers for placed in (*in_front.get(layer, ()), layer) if placed not in gone
    ]
    return bool(gone)


def _can_permute(tensor: Tensor, rank: int) -> bool:
    plain = tensor.quantization is None or tensor.quantization.per_tensor
    return plain and (len(tensor.shape) == rank or tensor.constant is not None or tensor.shape == ())


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    """A constant with the leading axes that broadcasting gives it."""
    shape = (1,) * (rank - len(tensor.shape)) + tensor.shape
    return (
        tensor if tensor.data is None else replace(tensor, shape=shape, constant=Constant(tensor.data.reshape(shape)))
    )


def _unused(stem: str, names: set[str]) -> str:
    name = stem if stem not in names else f"{stem}_{len(names)}"
    names.add(name)
    return name
