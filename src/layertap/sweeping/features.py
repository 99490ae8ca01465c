"""What can be said of a probe in words: its type, options, shapes and values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.dialects.onnx_qdq import group_of
from layertap.dialects.quantized import DATA_AND_BIAS, plain
from layertap.graph import Array, Layer, Tensor
from layertap.reference.tables import table

TYPE = "{}"
#: What ONNX means where a window's option is not set.
_WINDOW_DEFAULTS = {"strides": 1, "dilations": 1, "pads": 0, "group": 1, "ceil_mode": 0, "auto_pad": "NOTSET"}
_SPOKEN = {"strides": "stride", "dilations": "dilation", "pads": "padding", "fused_activation_function": "fused"}
_LONGEST_SETTING = 16


@dataclass(frozen=True)
class Features:
    """Each goes by a phrase with a place for its value, such as "stride {}". The more telling ones come first."""

    #: The layers' make-up. Probes that differ in one that matters have different faults.
    firm: Mapping[str, str | float]
    #: Sizes and values, on which it depends whether a fault comes to light.
    soft: Mapping[str, str | float]

    def get(self, name: str) -> str | float | None:
        return self.firm.get(name, self.soft.get(name))


def features(kind: str, layers: Sequence[Layer], values: Mapping[Tensor, Array], named: bool = False) -> Features:
    """`values` holds at least the probe's inputs. If they are `named`, each says which operator it is of."""
    firm: dict[str, str | float] = {TYPE: kind}
    soft: dict[str, str | float] = {}
    for layer in layers:
        start = f"{layer.operator.rpartition('.')[2]}: " if named else ""
        operator, operands = plain(layer, copies=True)
        owners = layer.inputs if len(operands) == len(layer.inputs) else plain(layer)[1]
        arrays = [values.get(own, own.data) if own else None for own in owners]
        for found, pairs in (
            (firm, _of_window(layer, operator, operands)),
            (firm, _of_options(layer)),
            (firm, _of_operands(operator, operands)),
            (soft, _of_sizes(layer, operator, operands, arrays)),
            (soft, _of_values(layer, operator, operands, arrays)),
        ):
            for name, value in pairs:
                found.setdefault(start + name, value)
    return Features(firm, soft)


def _of_window(layer: Layer, operator: str, operands: Sequence[Tensor | None]) -> Iterator[tuple[str, Any]]:
    options, weights = layer.options, operands[1] if len(operands) > 1 else None
    kernel = options.get("kernel_shape")
    if "filter_height" in options:
        kernel = options["filter_height"], options["filter_width"]
    elif weights and "conv" in operator.lower() and len(weights.shape) > 2:
        in_tflite = weights.shape[:3] if "3D" in operator else weights.shape[1:3]
        kernel = weights.shape[2:] if layer.format == "onnx" else in_tflite
    if kernel:
        yield from [("{} kernel", "1x1")] * (max(kernel) == 1)
        yield "kernel size {}", max(kernel)
    for word in ("stride", "dilation"):
        if amounts := [value for name, value in options.items() if name.startswith(f"{word}_")]:
            yield f"{word} {{}}", max(amounts)
    if operator == "CONV_2D" and weights and operands[0]:
        yield "groups {}", operands[0].shape[-1] // max(1, weights.shape[-1])


def _of_options(layer: Layer) -> Iterator[tuple[str, Any]]:
    options = layer.options
    if layer.format == "onnx" and (kernel := table("onnx").find(layer)):
        defaults = getattr(kernel.function, "__kwdefaults__", None) or {}
        options = (
            defaults | {name: _WINDOW_DEFAULTS[name] for name in kernel.reads if name in _WINDOW_DEFAULTS} | options
        )
    for name, value in options.items():
        phrase = f"{_SPOKEN.get(name, name)} {{}}"
        if isinstance(value, str | bool):
            yield phrase, str(value).lower() if isinstance(value, bool) else value
        elif isinstance(value, int | float):
            yield phrase, value
        elif isinstance(value, tuple | list) and value and isinstance(value[0], int | float) and name != "perm":
            yield phrase, max(value)
            if min(value) < 0 or name in ("axes", "pads"):
                yield f"lowest of {name} {{}}", min(value)
        if layer.format == "onnx" and name in layer.options and not isinstance(value, str):
            yield f"{{}} {name}", "with"
    if group := group_of(layer):
        yield "{} before the quantizer", group.tail[0].operator if len(group.tail) > 1 else "nothing"
    if layer.format == "onnx" and "." not in layer.operator:
        yield "opset {}", layer.version


def _called(operator: str, slot: int) -> str:
    data, bias = DATA_AND_BIAS.get(operator, (0, None))
    roles = {data: "input", bias: "bias", 1: "weights"} if bias else {0: "input"}
    return roles.get(slot, f"input {slot}")


def _of_operands(operator: str, operands: Sequence[Tensor | None]) -> Iterator[tuple[str, Any]]:
    for slot, tensor in enumerate(operands):
        name = _called(operator, slot)
        if tensor is None:
            continue
        yield f"{{}} {name}", "with"
        yield f"{name} {{}}", "constant" if tensor.constant else "not constant"
        if slot:
            yield f"{name} in {{}}", tensor.dtype
        if slot < 2 and tensor.rank_known:
            yield f"{name} of rank {{}}", len(tensor.shape)
        if tensor.quantization and tensor.constant:
            yield f"{name} quantized {{}}", "per tensor" if tensor.quantization.per_tensor else "per channel"


def _of_sizes(
    layer: Layer, operator: str, operands: Sequence[Tensor | None], arrays: Sequence[Array | None]
) -> Iterator[tuple[str, Any]]:
    shapes = {
        _called(operator, slot): tensor.shape if array is None else array.shape
        for slot, (tensor, array) in enumerate(zip(operands[:3], arrays, strict=False))
        if tensor
    }
    if len(shapes) == 2 and len(operands) == 2:
        yield "{} shapes", "equal" if len(set(shapes.values())) == 1 else "different"
    output = layer.outputs[0] if layer.outputs else None
    if output:
        yield "outputs {}", sum(each.dtype != "omitted" for each in layer.outputs)
        yield "output in {}", output.dtype
        if output.rank_known and not output.dynamic_axes:
            shapes["output"] = output.shape
        yield "{} output shape", "computed" if output.dynamic_axes else "fixed"
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            yield f"{'last axis' if axis == len(shape) - 1 else f'axis {axis}'} of {name} {{}}", size
        yield f"size of {name} {{}}", math.prod(shape)
    for name, shape in shapes.items():
        for axis in {1, len(shape) - 1} & set(range(len(shape))):
            where = "last axis" if axis == len(shape) - 1 else f"axis {axis}"
            yield f"{where} of {name} {{}} of 4", "no multiple" if shape[axis] % 4 else "a multiple"


def _of_values(
    layer: Layer, operator: str, operands: Sequence[Tensor | None], arrays: Sequence[Array | None]
) -> Iterator[tuple[str, Any]]:
    output = layer.outputs[0].quantization if layer.outputs else None
    scales = []
    for slot, (tensor, array) in enumerate(zip(operands[:4], arrays, strict=False)):
        name = _called(operator, slot)
        if tensor and tensor.quantization and name != "bias":
            scales.append(float(tensor.quantization.scale.min()))
            yield f"{name}'s zero point {{}}", "not 0" if tensor.quantization.zero_point.any() else "0"
        if tensor is None or array is None or not array.size or array.dtype.kind not in "fiu":
            continue
        real = np.nan_to_num(tensor.real(array).astype(np.float64))
        if not (tensor.is_float or tensor.quantization) and slot and array.size <= _LONGEST_SETTING:
            yield f"lowest value of {name} {{}}", float(real.min())
        yield f"{{}} values in {name}", "negative" if real.min() < 0 else "no negative"
        yield f"values in {name} of size {{}}", float(f"{np.abs(real).max():.2g}")
    if output and scales:
        factors = scales[:2] if operator in DATA_AND_BIAS else scales[:1]
        yield "input's scale {}", float(f"{scales[0]:.2g}")
        yield "rescaling by {}", float(f"{math.prod(factors) / float(output.scale.min()):.2g}")
