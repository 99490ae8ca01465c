"""Which of a graph's tensors ONNX Runtime still computes, read from the model that its optimizer wrote."""

from collections.abc import Iterator
from typing import Any

from layertap.dialects.onnx_qdq import OUTPUT_SCALE, QUANTIZE, ungrouped
from layertap.graph import Graph
from layertap.models.onnx.library import records

# The optimizer doesn't make a FastGelu whose result is an output of the model. It gives a tapped DequantizeLinear a
# twin for each reader.
_CHANGED_BY_A_TAP = {"FastGelu", "DequantizeLinear"}
_BLOCKED_DOMAIN, _BLOCKED_ENDING = "com.microsoft.nchwc", "_nchwc"
_SUM_SLOT = 3


def survivors(graph: Graph, optimized: bytes) -> set[str]:
    """The names of the tensors that can be tapped without undoing a fusion."""
    nodes = [node for node in records.ModelProto.FromString(optimized).graph.node if not _has_new_scale(node)]
    plain = ungrouped(graph)
    kept = {name for node in nodes if node.op_type not in _CHANGED_BY_A_TAP for name in node.output}
    kept.update(_in_blocked_layout(plain, nodes))
    kept -= _beside_moved_transposes(plain, nodes)
    kept -= _signed_steps(plain)
    kept.update(_made_unsigned(plain, nodes))
    return kept | {tensor.name for tensor in graph.outputs}


def _has_new_scale(node: Any) -> bool:
    """Two quantizations in a row become one, which writes other values under the name of the first."""
    return any(name.startswith("DoubleQDQRemoved") for name in node.input)


def _in_blocked_layout(graph: Graph, nodes: list[Any]) -> Iterator[str]:
    """The results of kernels that keep channels in blocks. A tap on one only adds a copy in the usual layout.

    Such a kernel is named after the tensor that it made before it took in a sum, and then an activation.
    """
    named = {tensor.name: (tensor, layer) for tensor, layer in graph.producers().items()}
    users = graph.consumers()
    for node in nodes:
        name = node.name.removesuffix(_BLOCKED_ENDING)
        if node.domain != _BLOCKED_DOMAIN or name not in named:
            continue
        tensor, layer = named[name]
        has_sum = len(node.input) > _SUM_SLOT
        has_activation = any(attribute.name == "activation" for attribute in node.attribute)
        later_activation = has_activation and (has_sum or layer.operator in ("Conv", "BatchNormalization", "Add"))
        for _ in range(has_sum + later_activation):
            readers = [user for user in users[tensor] if user.is_operation]
            if len(readers) != 1:
                break
            tensor = readers[0].outputs[0]
        else:
            yield tensor.name


def _beside_moved_transposes(graph: Graph, nodes: list[Any]) -> set[str]:
    """The ends of the way that the optimizer has pushed a Transpose.

    With an output there it stays put, and the layers on the way sum along other axes, which rounds otherwise.
    """
    transposes = [layer for layer in graph.operations if layer.operator == "Transpose"]
    before = {(layer.operands[0].name, layer.outputs[0].name) for layer in transposes}
    after = {(node.input[0], node.output[0]) for node in nodes if node.op_type == "Transpose"}
    users = graph.consumers()
    # One with several readers may be pushed through some of them, and stay for the others.
    shared = {layer.outputs[0].name for layer in transposes if len(users[layer.outputs[0]]) > 1}
    return shared | {name for ends in before ^ after for name in ends}


def _signed_steps(graph: Graph) -> set[str]:
    """What a QuantizeLinear writes as int8. `keep_integer_kernels` taps these in a way that makes them uint8."""
    quantized = (layer.outputs[0] for layer in graph.operations if layer.operator in QUANTIZE)
    return {tensor.name for tensor in quantized if tensor.dtype == "int8" and tensor.quantization}


def _made_unsigned(graph: Graph, nodes: list[Any]) -> Iterator[str]:
    """The int8 tensors that live on as uint8 under another name. They are known by their operator and their scale."""
    scales = set()
    for node in nodes:
        slot = OUTPUT_SCALE.get(f"{node.domain}.{node.op_type}".lstrip("."))
        if slot is not None and any(name.startswith("qdq_s8_to_u8_zp") for name in node.input[slot + 1 : slot + 2]):
            scales.add((node.op_type, node.input[slot]))
    producers = graph.producers()
    for layer in graph.operations:
        if layer.operator in QUANTIZE and (core := producers.get(layer.operands[0])):
            kernels = "QuantizeLinear", f"QLinear{core.operator}", f"Q{core.operator}"
            if any((kernel, layer.operands[1].name) in scales for kernel in kernels):
                yield layer.outputs[0].name
