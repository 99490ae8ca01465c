"""The ONNX dialect."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layertap.dialects import onnx_qdq
from layertap.graph import Constant, Graph, Layer, Tensor

_TYPE_NAMES = (
    "undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 "
    "complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn "
    "float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn"
)
#: Element types by their number in the standard.
TYPES = dict(enumerate(_TYPE_NAMES.split()))
TYPE_CODES = {name: code for code, name in TYPES.items()}

_READABLE = {
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
_ELEMENTWISE = {
    *(
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Max",
        "Min",
        "Sum",
        "Pow",
        "Floor",
        "Ceil",
        "Round",
        "Abs",
        "Neg",
        "Sqrt",
        "Exp",
        "Log",
    ),
    *(
        "Relu",
        "LeakyRelu",
        "PRelu",
        "Clip",
        "Elu",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
        "Sigmoid",
        "Tanh",
        "Erf",
        "Identity",
    ),
}
# A type is part of their meaning, or one of their inputs must be float32.
_FLOAT32_ONLY = {
    *("Cast", "BitCast", "ConstantOfShape", "EyeLike", "Range", "Resize", "Upsample", "NonMaxSuppression", "Dropout"),
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"),
}
_WEIGHT_SLOTS = {
    "QLinearConv": (3, 8),
    "QLinearMatMul": (0, 3),
    "com.microsoft.QGemm": (3, 6),
    "DequantizeLinear": (0,),
    "com.microsoft.QLinearConv": (3, 8),
    "com.microsoft.QAttention": (1, 2),
    "com.microsoft.DynamicQuantizeLSTM": (1, 2, 3, 7),
    "com.microsoft.GatherBlockQuantized": (0,),
    "com.microsoft.QEmbedLayerNormalization": (2, 3, 4, 5, 6),
}
_ONLY_SETTINGS = {"Resize", "Upsample", "QuantizeLinear", "NonMaxSuppression"}


class Onnx:
    def make(self, operator: str, inputs: Sequence[Tensor | None], name: str, **options: Any) -> Layer:
        return Layer(operator, list(inputs), [], options, name, version=0, format="onnx")

    def grouped(self, graph: Graph) -> Graph:
        # A distribution is that of the draws themselves, before any rounding or clipping.
        return onnx_qdq.grouped(graph, stays_alone=self.is_random)

    def ungrouped(self, graph: Graph) -> Graph:
        return onnx_qdq.ungrouped(graph)

    def has_state(self, layer: Layer) -> bool:
        return False

    def is_random(self, layer: Layer) -> bool:
        if layer.operator == "Dropout":
            _, ratio, training = [*layer.inputs, None, None][:3]
            is_training = training is not None and training.data is not None and training.data.any()
            drops_none = ratio is not None and ratio.data is not None and not ratio.data.any()
            return bool(is_training and not drops_none)
        return layer.operator in _RANDOM

    def can_tap(self, tensor: Tensor) -> bool:
        return tensor.dtype in _READABLE

    def set_options(self, layer: Layer) -> dict[str, Any]:
        return {name: value.describe() if isinstance(value, Tensor) else value for name, value in layer.options.items()}

    def weights(self, layer: Layer) -> list[Tensor]:
        slots = _WEIGHT_SLOTS.get(layer.operator.replace("com.microsoft.Deq", "Deq"))
        chosen = [
            each
            for slot, each in enumerate(layer.inputs)
            if each and each.constant and (slots is None or slot in slots)
        ]
        numbers = [
            each for each in chosen if slots or each.is_float or each.dtype in ("int8", "uint8", "int4", "uint4")
        ]
        return [] if layer.operator in _ONLY_SETTINGS else numbers

    def only_on_reference(self, layer: Layer) -> bool:
        return False

    def _is(self, layer: Layer, *operators: str) -> bool:
        return layer.operator in operators and onnx_qdq.group_of(layer) is None

    def permutation(self, layer: Layer) -> tuple[int, ...] | None:
        if not self._is(layer, "Transpose") or not (source := layer.operands[0]).rank_known:
            return None
        return tuple(layer.options.get("perm") or range(len(source.shape))[::-1])

    def make_permute(self, source: Tensor, target: Tensor, order: Sequence[int], name: str) -> Layer:
        return self.make("Transpose", [source], name, perm=tuple(order)).copy(outputs=[target])

    def is_reshape(self, layer: Layer) -> bool:
        if not self._is(layer, "Reshape", "Flatten", "Squeeze", "Unsqueeze"):
            return False
        ends = layer.operands[0], layer.outputs[0]
        return all(each.rank_known and not each.dynamic_axes and math.prod(each.shape) for each in ends)

    def make_reshape(self, source: Tensor, target: Tensor, name: str) -> Layer:
        shape = Tensor(
            f"{name} shape", (len(target.shape),), "int64", constant=Constant(np.array(target.shape, np.int64))
        )
        return self.make("Reshape", [source, shape], name).copy(outputs=[target])

    def is_elementwise(self, layer: Layer) -> bool:
        return self._is(layer, *_ELEMENTWISE) and all(tensor.rank_known for tensor in layer.operands)

    def padding(self, layer: Layer) -> tuple[list[tuple[int, int]], float] | None:
        if not self._is(layer, "Pad") or layer.options.get("mode", "constant") != "constant":
            return None
        pads, fill, axes = [*layer.inputs[1:], None, None, None][:3]
        if axes or any(each and each.constant is None for each in (pads, fill)):
            return None
        amounts = np.reshape(np.asarray(pads.data) if pads else layer.options["pads"], (2, -1))
        value = np.reshape(np.asarray(fill.data), -1)[0] if fill else layer.options.get("value", 0.0)
        return None if (amounts < 0).any() else ([(a, b) for a, b in amounts.T.tolist()], float(value))

    def with_padding(
        self, layer: Layer, source: Tensor, amounts: Sequence[tuple[int, int]], value: float
    ) -> Layer | None:
        options = layer.options
        own = options.get("pads") or (0,) * (2 * len(amounts) - 4)
        pads = tuple(np.add(own, np.transpose(amounts[2:]).reshape(-1)).tolist()) if len(amounts) > 2 else ()
        if (
            not pads
            or any(map(any, amounts[:2]))
            or options.get("auto_pad", "NOTSET") != "NOTSET"
            or options.get("ceil_mode")
        ):
            return None
        # A pool's padding must be smaller than its window.
        fits = all(pad < size for pad, size in zip(pads, 2 * options.get("kernel_shape", ()), strict=False))
        counts_padding = options.get("count_include_pad") or not any(own)
        neutral = {
            "Conv": value == 0,
            "MaxPool": value == -np.inf and len(layer.outputs) == 1 and fits,
            "AveragePool": value == 0 and counts_padding and fits,
        }
        if not (self._is(layer, *neutral) and neutral[layer.operator]):
            return None
        changes = {"count_include_pad": 1} if layer.operator == "AveragePool" else {}
        return layer.copy(inputs=[source, *layer.inputs[1:]], options=options | changes | {"pads": pads})

    def is_cast(self, layer: Layer) -> bool:
        return self._is(layer, "Cast")

    def make_cast(self, source: Tensor, target: Tensor, name: str) -> Layer:
        return self.make("Cast", [source], name, to=TYPE_CODES[target.dtype]).copy(outputs=[target])

    def takes_any_float(self, layer: Layer) -> bool:
        special = layer.subgraphs or onnx_qdq.group_of(layer) or "." in layer.operator or self.is_random(layer)
        return (
            not special
            and layer.operator not in _FLOAT32_ONLY
            and all(t.is_numeric for t in (*layer.operands, *layer.outputs[:1]))
        )

    def is_weighted(self, layer: Layer) -> bool:
        return self._is(layer, "Conv", "Gemm", "MatMul")
