"""The type of every tensor, which an ONNX file needn't record."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from layertap.dialects.onnx import TYPE_CODES
from layertap.dialects.onnx_qdq import OUTPUT_SCALE
from layertap.models.onnx.library import native, records, value_info

_ANY_SHAPE = "layertap:any shape"
# Shapes and axes are small; inference needs no larger constant's values.
_SMALL = 256
#: For ONNX Runtime's own operators, the type of each output: its name, or the slot of an input that has it.
#: Any other output, and one whose input is left out, has the type of the first input.
OUTPUT_TYPES: dict[str, tuple[int | str, ...]] = {
    **dict.fromkeys(("BeamSearch", "WhisperBeamSearch"), ("int32", 5, 5, "float32", 5)),
    **dict.fromkeys(("BitmaskBiasDropout", "BitmaskDropout"), (0, "uint32")),
    **dict.fromkeys(("DynamicTimeWarping", "MatMulInteger16", "MulInteger"), ("int32",)),
    **dict.fromkeys(("GatedDeltaNet", "MoEGroupRouter"), (0, "float32", "float32")),
    **dict.fromkeys(("GroupQueryAttention", "PagedAttention"), (0, 3, 3)),
    **dict.fromkeys(("NGramRepeatBlock", "QGemm", "WordConvEmbedding"), ("float32",)),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), (0, "float32", "float32")),
    "BiasDropout": (0, "bool"),
    "DequantizeLinear": (1,),
    "EmbedLayerNormalization": (2, "int32", 2),
    "GatherBlockQuantized": (2,),
    "LinearAttention": (0, 3),
    "MatMulIntegerToFloat": (2,),
    "QAttention": (2, 2),
    "QEmbedLayerNormalization": ("float32", "int32"),
    "QLinearConv": (7,),
    "QLinearWhere": (1,),
    "QuantizeLinear": ("uint8",),
    "RemovePadding": (0, "int32", "int32", "int32"),
    "Sampling": (0, "float32"),
    "SimplifiedLayerNormalization": (1, "float32"),
    "SparseToDenseMatMul": (1,),
    "Unique": (0, "int64", "int64"),
}
_NAMED_TYPES = sorted({kind for kinds in OUTPUT_TYPES.values() for kind in kinds if isinstance(kind, str)})


def graphs_in(graph: Any) -> Iterator[Any]:
    """A graph and all that is nested in it, each before its own."""
    pending = [graph]
    while pending:
        yield (current := pending.pop())
        pending += reversed([each.g for node in current.node for each in node.attribute if each.HasField("g")])


def inferred_types(model: Any) -> list[dict[str, Any]]:
    """For each of `graphs_in(model.graph)`, the type of each value by name."""
    skeleton = records.ModelProto(
        ir_version=max(4, model.ir_version), opset_import=model.opset_import, functions=model.functions
    )
    source, graph = model.graph, skeleton.graph
    for field in ("node", "output", "value_info"):
        getattr(graph, field).extend(getattr(source, field))
    constants = {each.name for each in source.initializer}
    graph.input.extend(each for each in source.input if each.name not in constants)
    for tensor in source.initializer:
        if math.prod(tensor.dims) <= _SMALL and not tensor.external_data:
            graph.initializer.append(tensor)
        else:
            graph.input.append(value_info(tensor.name, tensor.data_type, tensor.dims))
    for sparse in source.sparse_initializer:
        graph.input.append(value_info(sparse.values.name, sparse.values.data_type, sparse.dims))
    graph.input.append(value_info(_ANY_SHAPE, records.TensorProto.INT64, None))
    graph.input.extend(value_info(_any(dtype), TYPE_CODES[dtype], None) for dtype in _NAMED_TYPES)
    local = {(function.domain, function.name) for function in model.functions}
    for each in graphs_in(graph):
        _stand_in_for_unknown_nodes(each, local)
    # If inference fails, what the file declares may still be enough.
    with contextlib.suppress(native.shape_inference.InferenceError, native.checker.ValidationError, RuntimeError):
        skeleton = records.ModelProto.FromString(
            native.shape_inference.infer_shapes(skeleton.SerializeToString(), False, False, True)
        )
    return [
        {
            value.name: value.type
            for value in (*each.value_info, *each.input, *each.output)
            if value.type.WhichOneof("value")
        }
        for each in graphs_in(skeleton.graph)
    ]


def _stand_in_for_unknown_nodes(graph: Any, local: set[tuple[str, str]]) -> None:
    """Inference stops at an operator outside the standard. A Reshape to any shape passes on a type and nothing else."""
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if node.op_type == "Attention" and node.domain in ("", "ai.onnx") and not any(node.input[4:5]):
            # The standard's own inference leaves the cache untyped where there is no past.
            for slot, name in enumerate(node.output):
                if slot in (1, 2) and name:
                    node.output[slot] = f"{name}:untyped"
                    graph.node.insert(position + 1, _stand_in(node.input[slot], name))
        known = native.defs.has_schema(node.op_type, "" if node.domain == "ai.onnx" else node.domain)
        if known or (node.domain, node.op_type) in local or any(each.HasField("g") for each in node.attribute):
            continue
        stand_ins = [_stand_in(_typed_like(node, slot), name) for slot, name in enumerate(node.output) if name]
        del graph.node[position]
        for stand_in in stand_ins:
            graph.node.insert(position, stand_in)


def _stand_in(like: str, name: str) -> Any:
    return records.NodeProto(op_type="Reshape", input=[like, _ANY_SHAPE], output=[name])


def _any(dtype: str) -> str:
    return f"layertap:any {dtype}"


def _typed_like(node: Any, slot: int) -> str:
    """The name of a value that has the type of this output."""
    inputs = dict(enumerate(node.input))
    scale = OUTPUT_SCALE.get(f"{node.domain}.{node.op_type}")
    if scale is not None and inputs.get(scale + 1):
        return inputs[scale + 1]
    kinds = OUTPUT_TYPES.get(node.op_type, ()) if node.domain in ("", "com.microsoft") else ()
    kind = kinds[slot] if slot < len(kinds) else 0
    return _any(kind) if isinstance(kind, str) else inputs.get(kind) or inputs.get(0) or _any("float32")
