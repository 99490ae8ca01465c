"""A quantized layer as the float operator that it stands for, and layers that convert to and from integers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from layertap.dialects import dialect
from layertap.dialects.onnx_qdq import DEQUANTIZE, QUANTIZE, group_of
from layertap.graph import Constant, Layer, Quantization, Tensor

#: They change how a value is stored, or nothing.
CONVERSIONS = {"QUANTIZE", "DEQUANTIZE", *QUANTIZE, *DEQUANTIZE, "Identity", "Dropout"}
#: Quantizers fold these into the layer before them.
FOLDED = {"RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "Relu", "Clip", "BatchNormalization"}
#: The format prescribes their output's range.
FIXED_RANGE = {"SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION", "Softmax"}
#: The slots of data and bias, where the weights are second.
DATA_AND_BIAS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "CONV_3D"), (0, 2)),
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), (0, 2)),
    "TRANSPOSE_CONV": (2, 3),
}
#: They move or pick values, so their integer kernels keep the scale.
MOVING = {
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V", "TILE"),
    *("PAD", "PADV2", "MIRROR_PAD", "SLICE", "STRIDED_SLICE", "GATHER", "GATHER_ND", "REVERSE_V2", "BROADCAST_TO"),
    *("MAX_POOL_2D", "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN", "SELECT", "SELECT_V2", "TOPK_V2"),
    *("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "RESIZE_NEAREST_NEIGHBOR"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split", "Tile", "Expand", "Pad", "Slice"),
    *("Gather", "GatherElements", "MaxPool", "ReduceMax", "ReduceMin", "Where", "SpaceToDepth", "DepthToSpace"),
}
#: They keep the scale too, but round again.
AVERAGING = {"AVERAGE_POOL_2D", "RESIZE_BILINEAR", "Resize"}
_DYNAMIC_PRODUCTS = {
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "TRANSPOSE_CONV",
    "FULLY_CONNECTED",
    "BATCH_MATMUL",
    "MatMul",
    "Gemm",
}


def plain(layer: Layer, copies: bool = False) -> tuple[str, list[Tensor | None]]:
    """The float operator, and its operands in that operator's order.

    Quantized constants carry the quantization that the layer gives them. With `copies`, so do the others, which are
    then no longer the graph's own tensors.
    """
    inputs, name = layer.inputs, layer.operator.removeprefix("com.microsoft.")
    if group := group_of(layer):
        return name, [
            _described(tensor, via.inputs[1:], via.options.get("axis", 1), via.options.get("block_size"), copies)
            if via
            else tensor
            for tensor, via in zip(inputs, group.dequantizers, strict=True)
        ]
    if layer.operator in CONVERSIONS:
        settings = inputs[1:] if copies and layer.operator in DEQUANTIZE else []
        axis, block = layer.options.get("axis", 1), layer.options.get("block_size")
        return layer.operator, [_described(inputs[0], settings, axis, block, copies)]
    if not name.startswith("QLinear") and name != "QGemm":
        return layer.operator, list(inputs)
    name = name.removeprefix("QLinear").removeprefix("Q")
    slots = (
        range(2, len(inputs), 3)
        if name == "Concat"
        else (0, 3)
        if name in ("Conv", "MatMul", "Gemm", "Add", "Mul")
        else (0,)
    )
    axis = 0 if name == "Conv" or layer.options.get("transB") else -1
    operands = [_described(inputs[slot], inputs[slot + 1 : slot + 3], axis, None, copies) for slot in slots]
    at = {"Conv": 8, "Gemm": 6}.get(name, len(inputs))
    if at < len(inputs) and (bias := inputs[at]):
        first, second = (each.data if each else None for each in (inputs[1], inputs[4]))
        operands.append(
            bias if first is None or second is None else replace(bias, quantization=Quantization(first * second))
        )
    return name, operands


def is_explicit_quantization(layer: Layer) -> bool:
    """Whether the file has a layer of its own for rounding this one's result to steps."""
    group = group_of(layer)
    own_layer = layer.operator in ("QUANTIZE", *QUANTIZE) or bool(group and group.tail)
    return own_layer and len(layer.outputs) == 1 and layer.outputs[0].quantization is not None


def is_product(layer: Layer) -> bool:
    """Whether it is a convolution or a matrix product."""
    return is_product_operator(layer.operator)


def is_product_operator(operator: str) -> bool:
    return operator in _DYNAMIC_PRODUCTS or operator in DATA_AND_BIAS


def weight_axes(operator: str, options: Mapping[str, Any], rank: int) -> tuple[int, int | None] | None:
    """The axes of a product's weights along which the output's channels lie, and the data's if one axis has all."""
    if operator in ("CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"):
        return 0, rank - 1
    if operator == "DEPTHWISE_CONV_2D":
        return 3, 3
    if operator == "Conv":
        return 0, 1 if options.get("group", 1) == 1 else 0
    if operator == "ConvTranspose" and options.get("group", 1) == 1:
        return 1, 0
    if operator in ("MatMul", "Gemm") and rank == 2:
        data_axis = 1 if options.get("transB") else 0
        return 1 - data_axis, None if options.get("transA") else data_axis
    return None


def data_of(layer: Layer) -> Tensor:
    """What a layer with weights applies them to."""
    slot = DATA_AND_BIAS.get(layer.operator, (0, 0))[0]
    return (layer.inputs[slot] if slot < len(layer.inputs) else None) or layer.operands[0]


def rounds_data_to_8_bits(layer: Layer) -> Literal["always", "perhaps"] | None:
    """Whether a product with weights of 8 bits or fewer first quantizes its data, which has more, to 8 bits."""
    if layer.operator == "com.microsoft.MatMulNBits":
        return "always" if layer.options.get("accuracy_level") == 4 else "perhaps"
    if layer.operator not in _DYNAMIC_PRODUCTS or len(layer.operands) < 2:
        return None
    data, weights = data_of(layer), layer.inputs[1]
    if weights is None or weights.dtype not in ("int8", "uint8", "int4", "uint4", "int2", "uint2"):
        return None
    if layer.format != "onnx":
        return "always" if weights.quantization and data.is_float else None
    return "perhaps" if weights.constant and (data.is_float or data.dtype in ("int16", "uint16")) else None


def quantized_constant(layer: Layer) -> Tensor | None:
    """The constant that a layer dequantizes, with its quantization."""
    described = plain(layer, copies=True)[1][0] if layer.operator in ("DEQUANTIZE", *DEQUANTIZE) else None
    return described if described and described.constant and described.quantization else None


def _described(
    tensor: Tensor | None, settings: list[Tensor | None], axis: int, block: int | None, copies: bool
) -> Tensor | None:
    scale, zero = (each and each.data for each in [*settings, None, None][:2])
    if tensor is None or not (tensor.constant or copies) or scale is None:
        return tensor
    rank = len(tensor.shape)
    blocks = tuple(block if i == axis % rank else 1 for i in range(rank)) if block else None
    return replace(tensor, quantization=Quantization(scale, 0 if zero is None else zero, axis, blocks))


def can_convert(neighbour: Layer, stored: Tensor) -> bool:
    """Whether a model that holds `neighbour` can also hold a conversion to or from `stored`."""
    kinds = ("int8", "uint8") if neighbour.format == "onnx" else ("int8", "uint8", "int16")
    old = neighbour.format == "onnx" and neighbour.version < 10
    return bool(stored.quantization and stored.quantization.per_tensor and stored.dtype in kinds and not old)


def conversion(neighbour: Layer, source: Tensor, target: Tensor) -> Layer:
    """A layer that quantizes or dequantizes `source`, in the format and version of `neighbour`."""
    stored, name = source if source.quantization else target, f"{target.name}/convert"
    assert stored.quantization
    if neighbour.format != "onnx":
        operator = "DEQUANTIZE" if stored is source else "QUANTIZE"
        return dialect(neighbour).make(operator, [source], name).copy(outputs=[target], version=2)
    settings = [
        Tensor(f"{name}/{dtype}", (), dtype, constant=Constant(np.array(values.flat[0], dtype)))
        for values, dtype in ((stored.quantization.scale, "float32"), (stored.quantization.zero_point, stored.dtype))
    ]
    operator = (DEQUANTIZE if stored is source else QUANTIZE)[0]
    return Layer(operator, [source, *settings], [target], name=name, version=neighbour.version, format="onnx")
