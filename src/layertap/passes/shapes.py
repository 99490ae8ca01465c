"""Checking the shapes that a graph declares, and filling in those that it leaves open."""

from dataclasses import replace

from layertap.base.errors import InputError
from layertap.graph import Graph, Tensor, without_ones
from layertap.reference.examples import example_values


def settle_shapes(graph: Graph, infer: bool, allow_expanded_dims: bool) -> bool:
    """Raise if a declared shape is wrong. A file leaves a shape open with a dynamic axis, or by giving no axes."""
    on_zeros = example_values(graph, fill=False)
    found = {
        tensor: on_zeros[tensor].shape
        for layer in graph.operations
        for tensor in layer.outputs
        if tensor in on_zeros and tensor.is_numeric
    }
    doubtful = {
        tensor: shape for tensor, shape in found.items() if shape != tensor.shape or (infer and tensor.dynamic_axes)
    }
    # A shape that changes with the values can't be known before a run.
    on_others = example_values(graph, varied=True, fill=False) if doubtful else {}
    fixed_inputs = not any(tensor.dynamic_axes for tensor in graph.inputs)
    settled: dict[Tensor, Tensor] = {}
    for layer in graph.layers:
        layer.rewire(settled)
        for slot, tensor in enumerate(layer.outputs):
            shape = doubtful.get(tensor)
            if shape is None or tensor not in on_others or on_others[tensor].shape != shape:
                continue
            if not tensor.shape or tensor.fits(shape):
                if infer and fixed_inputs:
                    layer.outputs[slot] = settled[tensor] = replace(
                        tensor, shape=shape, dynamic_axes=(), rank_known=True, source=None
                    )
            elif not (allow_expanded_dims and without_ones(shape) == without_ones(tensor.shape)):
                hint = ", or set allow_expanded_dims" if without_ones(shape) == without_ones(tensor.shape) else ""
                raise InputError(
                    f"{layer.name} declares its output {tensor.name!r} as {tensor.describe()}, but computes the shape "
                    f"{list(shape)}. Mend the model{hint}."
                )
    return bool(settled)
