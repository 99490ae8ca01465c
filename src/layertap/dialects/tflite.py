"""The TFLite dialect."""

import difflib
import functools
from collections.abc import Sequence
from typing import Any

from layertap.dialects.tflite_schema import CUSTOM, OPERATOR_CODES, choices, new_table, read_table
from layertap.errors import InputError
from layertap.graph import Graph, Layer, Tensor

# Where the schema's default (0, or float32) is no usable value.
_USABLE = {
    **dict.fromkeys(("stride_w", "stride_h", "stride_d", "filter_width", "filter_height"), 1),
    **dict.fromkeys(("output_type", "out_type"), "int32"),
    "beta": 1.0,
    "rank": 1,
}
_OLDEST_VERSION = {"BROADCAST_TO": 2}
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
            if operator not in OPERATOR_CODES:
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
