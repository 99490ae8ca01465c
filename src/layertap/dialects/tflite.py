"""The TFLite dialect."""

import difflib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layertap.base.errors import InputError
from layertap.dialects.circle_schema import CIRCLE_CODES
from layertap.dialects.tflite_schema import CUSTOM, OPERATOR_CODES, choices, new_table, read_table
from layertap.dialects.window import tflite_window
from layertap.graph import Constant, Graph, Layer, Tensor, limits

# Where the schema's default (0, or float32) is no usable value.
_USABLE = {
    **dict.fromkeys(("stride_w", "stride_h", "stride_d", "filter_width", "filter_height"), 1),
    **dict.fromkeys(("output_type", "out_type"), "int32"),
    "beta": 1.0,
    "rank": 1,
}
_OLDEST_VERSION = {"BROADCAST_TO": 2}
_ELEMENTWISE = {
    *("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR", "CEIL", "ROUND", "FAKE_QUANT"),
    *("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "LEAKY_RELU", "ELU", "GELU", "HARD_SWISH", "LOGISTIC", "TANH"),
    *("ABS", "NEG", "SQRT", "RSQRT", "SQUARE", "EXP", "LOG", "SIN", "COS"),
}
# Their types are part of their meaning.
_FLOAT32_ONLY = {"CAST", "BITCAST", "QUANTIZE", "DEQUANTIZE", "RFFT2D", "REAL", "IMAG", "COMPLEX_ABS", "DENSIFY"}
_RANDOM = {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}
# LiteRT's and TFLite Micro's Python interfaces have no array type for these.
_NOT_READABLE = {"int4", "uint4", "int2", "bfloat16", "float8_e4m3fn", "float8_e5m2"}


@functools.cache
def _defaults(operator: str) -> dict[str, Any]:
    table = new_table(operator)
    return {name: _USABLE.get(name, value) for name, value in (read_table(table) if table else {}).items()}


def _suggest(word: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(word.upper(), known, 1)
    return f" Did you mean {close[0]}?" if close else ""


class TFLite:
    def make(self, operator: str, inputs: Sequence[Tensor | None], name: str, **options: Any) -> Layer:
        if not operator.startswith(CUSTOM):
            if operator not in OPERATOR_CODES | CIRCLE_CODES:
                raise InputError(f"TFLite has no operator {operator!r}.{_suggest(operator, list(OPERATOR_CODES))}")
            defaults = _defaults(operator)
            for option, value in options.items():
                if option not in defaults:
                    raise InputError(f"{operator} has no option {option!r}. It has: {', '.join(defaults) or 'none'}.")
                if isinstance(value, str) and value not in (allowed := choices(option) or [value]):
                    raise InputError(f"{operator}'s {option} can't be {value!r}. Use one of {', '.join(allowed)}.")
            # A composite's name is an option too.
            options = defaults | ({"name": name} if "name" in defaults else {}) | options
        plain, bodies = {}, {}
        for option, value in options.items():
            if isinstance(value, Graph):
                bodies[option] = value
            elif isinstance(value, list | tuple) and value and isinstance(value[0], Graph):
                bodies |= {f"{option}.{position}": body for position, body in enumerate(value)}
            else:
                plain[option] = value
        return Layer(operator, list(inputs), [], plain, name, None, bodies, version=_OLDEST_VERSION.get(operator, 1))

    def grouped(self, graph: Graph) -> Graph:
        return graph

    def ungrouped(self, graph: Graph) -> Graph:
        return graph

    def weights(self, layer: Layer) -> list[Tensor]:
        return [tensor for tensor in layer.operands if tensor.constant and (tensor.is_float or tensor.quantization)]

    def has_state(self, layer: Layer) -> bool:
        touched = (*layer.operands, *layer.outputs)
        return layer.operator == "CALL_ONCE" or any(t.variable or t.dtype == "resource" for t in touched)

    def is_random(self, layer: Layer) -> bool:
        return layer.operator in _RANDOM

    def can_tap(self, tensor: Tensor) -> bool:
        return tensor.is_numeric and tensor.dtype not in _NOT_READABLE

    def set_options(self, layer: Layer) -> dict[str, Any]:
        defaults = _defaults(layer.operator)
        return {
            name: value
            for name, value in layer.options.items()
            if (name == "padding" or value != defaults.get(name)) and not isinstance(value, bytes)
        }

    def only_on_reference(self, layer: Layer) -> bool:
        return layer.operator in CIRCLE_CODES

    def permutation(self, layer: Layer) -> tuple[int, ...] | None:
        order = layer.operands[1].data if layer.operator == "TRANSPOSE" and _keeps_values(layer) else None
        return None if order is None else tuple(axis % order.size for axis in order.tolist())

    def make_permute(self, source: Tensor, target: Tensor, order: Sequence[int], name: str) -> Layer:
        return self.make("TRANSPOSE", [source, _integers(order, f"{name} order")], name).copy(outputs=[target])

    def is_reshape(self, layer: Layer) -> bool:
        if layer.operator not in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS") or not _keeps_values(layer):
            return False
        source, target = layer.operands[0], layer.outputs[0]
        fixed = not (source.dynamic_axes or target.dynamic_axes) and all(each.constant for each in layer.operands[1:])
        return fixed and math.prod(source.shape) == math.prod(target.shape) > 0

    def make_reshape(self, source: Tensor, target: Tensor, name: str) -> Layer:
        inputs = [source, _integers(target.shape, f"{name} shape")] if target.shape else [source]
        return self.make("RESHAPE", inputs, name, new_shape=target.shape).copy(outputs=[target])

    def is_elementwise(self, layer: Layer) -> bool:
        return layer.operator in _ELEMENTWISE

    def padding(self, layer: Layer) -> tuple[list[tuple[int, int]], float] | None:
        if layer.operator not in ("PAD", "PADV2") or not _keeps_values(layer):
            return None
        amounts, *fill = (tensor.data for tensor in layer.operands[1:])
        if amounts is None or any(each is None for each in fill):
            return None
        value = float(layer.operands[2].real(np.asarray(fill[0])).reshape(-1)[0]) if fill else 0.0
        return [(before, after) for before, after in amounts.reshape(-1, 2).tolist()], value

    def with_padding(
        self, layer: Layer, source: Tensor, amounts: Sequence[tuple[int, int]], value: float
    ) -> Layer | None:
        # TFLite's average pool never counts padded cells, so no value is neutral to it.
        options = layer.options
        if layer.operator in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            size, neutral = layer.operands[1].shape[1:3], value == 0
        elif layer.operator == "MAX_POOL_2D":
            size, neutral = (options["filter_height"], options["filter_width"]), value <= _lowest(source)
        else:
            return None
        if not neutral or options["padding"] != "VALID" or {1, 2} & set(source.dynamic_axes):
            return None
        window = tflite_window(size, options)
        if list(amounts) != [(0, 0), *window.same(source.shape[1:3]), (0, 0)]:
            return None
        return layer.copy(inputs=[source, *layer.inputs[1:]], options=options | {"padding": "SAME"})

    def is_cast(self, layer: Layer) -> bool:
        return layer.operator == "CAST"

    def make_cast(self, source: Tensor, target: Tensor, name: str) -> Layer:
        return self.make("CAST", [source], name, in_data_type=source.dtype, out_data_type=target.dtype).copy(
            outputs=[target]
        )

    def takes_any_float(self, layer: Layer) -> bool:
        if layer.subgraphs or self.has_state(layer) or self.is_random(layer) or layer.operator in _FLOAT32_ONLY:
            return False
        return layer.operator != "CUSTOM:TFLite_Detection_PostProcess"

    def is_weighted(self, layer: Layer) -> bool:
        return layer.operator in ("CONV_2D", "FULLY_CONNECTED")


def _keeps_values(layer: Layer) -> bool:
    source, target = layer.operands[0], layer.outputs[0]
    per_tensor = source.quantization is None or source.quantization.per_tensor
    return per_tensor and (source.dtype, source.quantization) == (target.dtype, target.quantization)


def _integers(values: Sequence[int], name: str) -> Tensor:
    return Tensor(name, (len(values),), "int32", constant=Constant(np.array(values, np.int32)))


def _lowest(tensor: Tensor) -> float:
    if tensor.is_float:
        return float(np.finfo(tensor.dtype).min)
    return float(tensor.real(np.array(limits(tensor.dtype)[0])))
