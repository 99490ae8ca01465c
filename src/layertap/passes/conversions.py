"""Layers and constants that change a float's precision."""

import contextlib
from dataclasses import replace

from layertap.dialects import constant_layers, dialect
from layertap.graph import Array, Constant, Graph, Layer, Tensor
from layertap.reference import PRECISIONS, Evaluator, Unsupported

SHORT = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
NARROW = ("float16", "bfloat16")
_PREFIX = "convert_"


def retyped(tensor: Tensor, dtype: str, name: str | None = None) -> Tensor:
    """The tensor in another float type. A constant is rounded to the nearest, and overflows unless a mask."""
    result = replace(tensor, name=name or f"{tensor.name}:{SHORT[dtype]}", dtype=dtype, constant=None, source=None)
    if tensor.data is None:
        return result
    values = PRECISIONS[dtype].without_masks_overflowing(tensor.data) if dtype in NARROW else tensor.data
    return replace(result, constant=Constant(result.stored(values)))


def conversion(graph: Graph, source: Tensor, target: Tensor, slot: int, beside: Layer) -> Layer:
    name = f"{_PREFIX}{SHORT[source.dtype]}_to_{SHORT[target.dtype]}-{slot}-{beside.name}"
    return dialect(graph).make_cast(source, target, name)


def is_conversion(layer: Layer) -> bool:
    """Whether a pass added this layer."""
    return layer.index is None and layer.name.startswith(_PREFIX)


def fold_float_constants(graph: Graph) -> None:
    """Make plain constants of the float32 results of constant layers, so that they can be rounded once."""
    folded, values, evaluator = constant_layers(graph), dict[Tensor, Array](), Evaluator()
    for layer in (layer for layer in graph.operations if layer in folded):
        with contextlib.suppress(Unsupported):
            evaluator.advance([layer], values)
    constants = {
        t: replace(t, constant=Constant(v), shape=v.shape, source=None)
        for t, v in values.items()
        if t.dtype == "float32"
    }
    for layer in graph.operations:
        if layer not in folded:
            layer.rewire(constants)
