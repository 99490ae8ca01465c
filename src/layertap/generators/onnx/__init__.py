"""Generators of ONNX models. Importing a family adds its operators to CASES or GENERATORS."""

import functools
from collections.abc import Iterator

from layertap.dialects.quantized import is_product_operator
from layertap.generators.choices import Whole
from layertap.generators.generator import Generator
from layertap.generators.onnx import (
    attention,
    contributed,
    control,
    elementwise,
    fused,
    indexing,
    movement,
    patterns,
    quantized,
    reductions,
    sampling,
    signals,
    windows,
)
from layertap.generators.onnx.chains import CHAINED, ChainMaker, QdqMaker
from layertap.generators.onnx.maker import CASES, Maker, opsets
from layertap.generators.onnx.node import GENERATORS, Node
from layertap.probing.smallest_case import Case

__all__ = [
    "GENERATORS",
    "Node",
    "attention",
    "contributed",
    "control",
    "elementwise",
    "fused",
    "generators",
    "indexing",
    "movement",
    "patterns",
    "quantized",
    "reductions",
    "sampling",
    "signals",
    "windows",
]

#: The share of the probes that each type gets. The others are rare in real models, and get a quarter.
_WEIGHTS = {"float32": 1.2, "float16": 0.6, "int64": 0.5, "int32": 0.5, "uint8": 0.5, "int8": 0.5}
#: The operators that real models spend their time in, and those among them that have many options.
_COMMON = dict.fromkeys(CHAINED, 3) | dict.fromkeys(("Conv", "ConvTranspose", "Resize", "MaxPool", "AveragePool"), 14)
_COMMON |= dict.fromkeys(("Conv", "Resize"), 28)
#: What language models spend their time in. Each has a dozen options and optional inputs.
_OF_MANY_OPTIONS = dict.fromkeys(("Attention", "GroupQueryAttention", "MultiHeadAttention", "MatMulNBits"), 12)


def generators() -> Iterator[Generator]:
    for operator, definition in CASES.items():
        types = [dtype for dtype in definition.types if opsets(operator, dtype)]
        for dtype in types:
            weight = _WEIGHTS.get(dtype, 0.25) if "float32" in types else 1.0
            weight *= _COMMON.get(operator, 1) if dtype == "float32" else 1
            yield Generator(
                "onnx", operator, dtype, functools.partial(_case, Maker, operator, dtype), "+" in operator, weight
            )
    for operator in CHAINED:
        yield Generator(
            "onnx",
            operator,
            "float32",
            functools.partial(_case, ChainMaker, operator, "float32"),
            True,
            10 if is_product_operator(operator) else 2,
        )
        for stored in ("uint8", "int8"):
            yield Generator("onnx", operator, f"qdq-{stored}", functools.partial(_case, QdqMaker, operator, stored))
    for operator, (_, float_types) in GENERATORS.items():
        for dtype in float_types:
            yield Generator(
                "onnx",
                operator,
                dtype,
                functools.partial(_node, operator, dtype),
                weight=_WEIGHTS[dtype] * _OF_MANY_OPTIONS.get(operator.rpartition(".")[2], 2),
            )


def _case(maker: type[Maker], operator: str, dtype: str, whole: Whole) -> Case:
    made = maker(operator, whole, dtype)
    return made.model.case(made.outputs)


def _node(operator: str, dtype: str, whole: Whole) -> Case:
    node = Node(operator, whole, dtype)
    return node.model().case(node.given_outputs)
