"""For a backend without float16 or bfloat16 kernels: casts around its float32 kernel, so that the rounding stays."""

from layertap.graph import Graph, Layer
from layertap.passes.conversions import NARROW, conversion, is_conversion, retyped


def is_narrow(layer: Layer) -> bool:
    return not is_conversion(layer) and any(tensor.dtype in NARROW for tensor in (*layer.operands, *layer.outputs))


def compute_in_fp32(graph: Graph, layer: Layer) -> tuple[list[Layer], Layer, list[Layer]]:
    """The casts before, the layer in float32, and the casts after."""
    wide, before, after = layer.copy(), [], []
    for slot, tensor in enumerate(layer.inputs):
        if tensor and tensor.dtype in NARROW:
            wide.inputs[slot] = widened = retyped(tensor, "float32", f"{layer.name}:fp32:input{slot}")
            if tensor.constant is None:
                before.append(conversion(graph, tensor, widened, slot, layer))
    for slot, tensor in enumerate(layer.outputs):
        if tensor.dtype in NARROW:
            wide.outputs[slot] = retyped(tensor, "float32", f"{layer.name}:fp32:output{slot}")
            after.append(conversion(graph, wide.outputs[slot], tensor, slot, layer))
    return before, wide, after
