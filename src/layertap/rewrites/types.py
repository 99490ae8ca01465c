"""A layer in another type, with conversions around it."""

from dataclasses import replace

import numpy as np

from layertap.dialects.onnx import TYPE_CODES
from layertap.dialects.onnx_qdq import DEQUANTIZE
from layertap.graph import Tensor
from layertap.rewrites.site import Made, Site, rewrite

_WIDER = {"float16": "float32", "int8": "int32", "uint8": "int32", "int16": "int32", "int32": "int64"}


def _as_float(tensor: Tensor) -> Tensor:
    return replace(tensor, dtype="float32", quantization=None, source=None) if tensor.quantization else tensor


@rewrite(60, "is computed in float32", ".")
def in_float(site: Site) -> Made:
    """Also for a dynamic-range layer, whose weights are then floats."""
    if site.graph.format != "tflite" or site.operator in ("QUANTIZE", "DEQUANTIZE") or site.layer.subgraphs:
        return None
    if not any(tensor.quantization for tensor in site.layer.operands):
        return None

    def widened(tensor: Tensor | None) -> Tensor | None:
        if tensor is None or not tensor.quantization:
            return tensor
        if tensor.variable:
            return replace(_as_float(tensor), name=f"{tensor.name}/float")
        if tensor.constant:
            return site.constant(tensor.real(site.value(tensor)), "float32")
        return site.add("DEQUANTIZE", tensor, dtype="float32")

    site.layer = site.layer.copy(intermediates=())
    defaults = {"asymmetric_quantize_inputs": False, "quantized_bias_type": "float32"}
    options = {name: value for name, value in defaults.items() if name in site.options}
    outputs = site.again([*map(widened, site.inputs)], [*map(_as_float, site.layer.outputs)], **options)
    return [
        site.add("QUANTIZE", y, dtype=own.dtype, quantization=own.quantization) if own.quantization else y
        for y, own in zip(outputs, site.layer.outputs, strict=True)
    ]


@rewrite(60, "gets its new scale by way of float32", "round|truncat")
def requantized_through_float(site: Site) -> Made:
    if site.operator != "QUANTIZE" or not site.inputs[0].quantization:
        return None
    return site.again([site.add("DEQUANTIZE", site.inputs[0], dtype="float32")])


@rewrite(46, "is a comparison with 0")
def flags_by_comparison(site: Site) -> Made:
    x = site.inputs[0]
    if site.operator != "Cast" or site.output.dtype != "bool" or x.dtype == "bool":
        return None
    return site.add("Not", site.add("Equal", x, site.filled((), 0, x), dtype="bool"))


@rewrite(60, "is computed in a wider type", "overflow|wrap|saturate")
def in_wider_type(site: Site) -> Made:
    narrow = site.inputs[0].dtype if site.inputs[0] else ""
    if (
        site.graph.format != "onnx"
        or narrow not in _WIDER
        or site.layer.subgraphs
        or "Q" in site.operator
        or site.operator in DEQUANTIZE
    ):
        return None

    def cast(tensor: Tensor, dtype: str) -> Tensor:
        return site.add("Cast", tensor, dtype=dtype, to=TYPE_CODES[dtype])

    inputs = [cast(each, _WIDER[narrow]) if each and each.dtype == narrow else each for each in site.inputs]
    like = [replace(each, dtype=_WIDER[narrow]) if each.dtype == narrow else each for each in site.layer.outputs]
    pairs = zip(site.again(inputs, like), site.layer.outputs, strict=True)
    return [y if y.dtype == own.dtype else cast(y, own.dtype) for y, own in pairs]


@rewrite(13, "has its weights as uint8, with the same real values", "pair")
def unsigned_weights(site: Site) -> Made:
    """An x86 CPU without VNNI saturates only on unsigned data times signed weights."""
    slots = {"QLinearConv": (3, 5), "QLinearMatMul": (3, 5), "ConvInteger": (1, 3), "MatMulInteger": (1, 3)}
    at, zero_at = slots.get(site.operator) or ((0, 2) if site.operator in DEQUANTIZE else (None, 0))
    weights = None if at is None else site.inputs[at]
    if at is None or weights is None or weights.dtype != "int8" or not weights.constant:
        return None
    inputs, scale = list(site.inputs), site.inputs[1] if site.operator in DEQUANTIZE else None
    zero = site.value(inputs[zero_at]) if inputs[zero_at] else np.zeros(site.shape(scale) if scale else ())
    inputs[at], inputs[zero_at] = (site.constant(each + np.int16(128), "uint8") for each in (site.value(weights), zero))
    return site.again(inputs)
