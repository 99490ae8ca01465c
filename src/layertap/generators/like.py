"""Probes made of a model's own layers, with their shapes, weights and scales, on harder inputs."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from layertap.dialects import constant_layers, dialect, draws_random, uses_resources
from layertap.dialects.onnx_qdq import group_of
from layertap.dialects.quantized import is_product
from layertap.generators.choices import Whole
from layertap.generators.drawing import Drawing
from layertap.generators.generator import Generator
from layertap.graph import Array, Graph, Layer, Tensor, numpy_type
from layertap.judging.observation import Sample
from layertap.probing.smallest_case import Case, cut_case
from layertap.reference.examples import example_values

#: Runtimes fuse up to so many layers in a row.
_LONGEST_CHAIN = 4


def generators(model: Graph, sample: Sample) -> Iterator[Generator]:
    """One for each layer, and one for each chain that starts at a layer. `sample` settles shapes and indices."""
    graph = dialect(model).grouped(model)
    values = example_values(graph, inputs={tensor: sample[name] for name, tensor in graph.named_inputs().items()})
    constant, users = constant_layers(graph), graph.consumers()
    chosen = [layer for layer in graph.operations if layer not in constant and is_probed(layer)]
    allowed = set(chosen)
    for layer in chosen:
        chain = [layer]
        while (
            len(chain) < _LONGEST_CHAIN and len(readers := users[chain[-1].outputs[0]]) == 1 and readers[0] in allowed
        ):
            chain += readers
        for layers in [chain[:1], chain][: len(chain)]:
            make = functools.partial(_case, graph, layers, values)
            indices = tuple(each.index or 0 for each in layers)
            yield Generator(graph.format, layer.operator, type_of(layer), make, len(layers) > 1, layers=indices)


def is_probed(layer: Layer) -> bool:
    """A random layer has no right answer, and one with shared variables means nothing alone."""
    gives_numbers = any(map(dialect(layer).can_tap, layer.outputs))
    return gives_numbers and not draws_random(layer) and not uses_resources(layer)


def type_of(layer: Layer) -> str:
    """Its column in the table of what works."""
    moving = [tensor for tensor in layer.operands if not tensor.constant and tensor.is_numeric]
    data = next((each for each in moving if each.is_float or each.quantization), [*moving, layer.outputs[0]][0])
    if (
        data.is_float
        and is_product(layer)
        and any(each.constant and "int" in each.dtype for each in layer.inputs[1:2] if each)
    ):
        return "hybrid"
    return f"qdq-{data.dtype}" if group_of(layer) and not data.is_float else data.dtype


def _case(graph: Graph, layers: list[Layer], values: Mapping[Tensor, Array], whole: Whole) -> Case:
    case, draw = cut_case(graph, layers, values), Drawing(whole, hard=True)
    # Other values could keep a loop from ending, or change a shape.
    if not any(layer.subgraphs for layer in layers):
        case.inputs = [_harder(draw, tensor, own) for tensor, own in zip(case.graph.inputs, case.inputs, strict=True)]
    return case


def _harder(draw: Drawing, tensor: Tensor, own: Array) -> Array:
    """Plain integers are indices and shapes, and a few floats are settings, so those stay as they are."""
    if not (tensor.is_float or tensor.quantization) or "complex" in tensor.dtype or own.size < 5 or draw.rarely(8):
        return own
    if tensor.quantization:
        return draw.steps(own.shape, tensor.dtype, int(tensor.quantization.zero_point.flat[0]))
    finite = np.abs(own[np.isfinite(own)].astype(np.float64))
    peak = min(float(finite.max(initial=0)), 1e3) or 1.0
    values = draw.reals(
        own.shape, reach=peak * draw.pick(1, 4), largest=peak * (4 if tensor.dtype == "float16" else 32)
    )
    # What was never negative may be a root's or a divisor.
    return np.asarray(np.abs(values) + peak / 1e3 if (own >= 0).all() else values).astype(numpy_type(tensor.dtype))
