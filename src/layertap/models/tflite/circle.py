"""Where a Circle file differs from a TFLite one that is read or written with the same schema."""

import copy
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema
from flatbuffers import number_types

from layertap.base.errors import InputError
from layertap.dialects.circle_schema import CIRCLE_OPERATORS, CIRCLE_TABLES
from layertap.models.tflite.origin import text

IDENTIFIER = b"CIR0"
_SEE_BUILTIN_CODE = 127
_OWN_TYPES = {-2: "GGML Q4_0", -3: "GGML Q4_1", -4: "GGML Q8_0", -5: "GGML Q8_1", -6: "MXFP4", -7: "MXINT8"}
_UINT4, _MX, _BLOCKWISE = -1, 2, 3
_COMPRESSION_SLOT = 4 + 2 * 10
_TABLES = {table.member: table for table in CIRCLE_TABLES.values()}


def mend(model: Any, content: Any, path: Path) -> None:
    """Correct, in place, what TFLite's schema has misread."""
    for code in model.operatorCodes or ():
        if code.deprecatedBuiltinCode != _SEE_BUILTIN_CODE:
            code.builtinCode = code.deprecatedBuiltinCode
        code.deprecatedBuiltinCode = min(code.builtinCode, _SEE_BUILTIN_CODE)
    root = schema.Model.GetRootAs(content, 0)
    for index, subgraph in enumerate(model.subgraphs):
        raw = root.Subgraphs(index)
        # This field is Circle's data format, which nothing reads.
        subgraph.debugMetadataIndex = -1
        for position, tensor in enumerate(subgraph.tensors or ()):
            _mend_tensor(tensor, raw.Tensors(position), path)
        for position, operator in enumerate(subgraph.operators or ()):
            if operator.builtinOptionsType in _TABLES:
                operator.builtinOptions = _TABLES[operator.builtinOptionsType](raw.Operators(position).BuiltinOptions())


def _mend_tensor(tensor: Any, raw: Any, path: Path) -> None:
    details = tensor.quantization.detailsType if tensor.quantization else 0
    unsupported = _OWN_TYPES.get(tensor.type)
    if raw._tab.GetSlot(_COMPRESSION_SLOT, 0, number_types.Int8Flags):
        unsupported = "compressed weights"
    elif details == _MX:
        unsupported = "MX quantization"
    if unsupported:
        raise InputError(
            f"{path}: tensor {text(tensor.name)!r} has the unsupported type {unsupported}. Export it without."
        )
    tensor.externalBuffer = 0
    if tensor.type == _UINT4:
        tensor.type = schema.TensorType.UINT4
    if details == _BLOCKWISE:
        tensor.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
        tensor.quantization.details = schema.QuantizationDetailsCreator(
            tensor.quantization.detailsType, raw.Quantization().Details()
        )


def own_operator(model: Any) -> str | None:
    """An operator of the model that only Circle has."""
    used = (
        model.operatorCodes[op.opcodeIndex].builtinCode for graph in model.subgraphs for op in graph.operators or ()
    )
    return next((CIRCLE_OPERATORS.get(code, f"operator {code}") for code in used if code < 0), None)


def as_circle(model: Any) -> Any:
    """The inverse of `mend`, on a model whose subgraphs and tensors are the writer's own copies."""
    model.version = 0
    for subgraph in model.subgraphs:
        subgraph.debugMetadataIndex = -1
        for tensor in subgraph.tensors:
            if tensor.type == schema.TensorType.UINT4:
                tensor.type = _UINT4
            elif tensor.type > schema.TensorType.BFLOAT16:
                raise InputError(f"Circle has no type for tensor {text(tensor.name)!r}. Save the model as .tflite.")
            if (
                tensor.quantization
                and tensor.quantization.detailsType == schema.QuantizationDetails.BlockwiseQuantization
            ):
                tensor.quantization = copy.copy(tensor.quantization)
                tensor.quantization.detailsType = _BLOCKWISE
    return model
