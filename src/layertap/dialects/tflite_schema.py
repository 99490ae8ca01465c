"""TFLite's operator names, element types and option tables, read off LiteRT's generated schema."""

import functools
import re
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from layertap.dialects.circle_schema import CIRCLE_TABLES, CircleTable


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


def _codes(names: dict[int, str]) -> dict[str, int]:
    return {name: code for code, name in names.items()}


CUSTOM = "CUSTOM:"
OPERATORS = _names(schema.BuiltinOperator)
OPERATOR_CODES = _codes(OPERATORS)
TYPES = {code: name.lower() for code, name in _names(schema.TensorType).items()}
TYPE_CODES = _codes(TYPES)

_TYPE_OPTIONS = ("output_type", "out_type", "idx_out_type", "in_data_type", "out_data_type", "quantized_bias_type")
_ENUMS = {
    "padding": _names(schema.Padding),
    "fused_activation_function": _names(schema.ActivationFunctionType),
    "mode": _names(schema.MirrorPadMode),
    "weights_format": _names(schema.FullyConnectedOptionsWeightsFormat),
    "kernel_type": _names(schema.LSTMKernelType),
    "combiner": _names(schema.CombinerType),
    **dict.fromkeys(_TYPE_OPTIONS, TYPES),
}

# Every other operator's table is its name followed by "Options".
_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"), "Reducer"),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), "MaximumMinimum"),
    **dict.fromkeys(("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"), "Random"),
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
    "CONV_3D_TRANSPOSE": "Conv3D",
}
_UNION_1, _UNION_2 = _codes(_names(schema.BuiltinOptions)), _codes(_names(schema.BuiltinOptions2))
_BY_SPELLING = {name.lower(): name for name in (*_UNION_1, *_UNION_2)}


def new_table(operator: str) -> Any:
    """An option table at the schema's defaults, or None if the operator has none."""
    if operator in CIRCLE_TABLES:
        return CIRCLE_TABLES[operator]()
    name = _BY_SPELLING.get(_TABLES.get(operator, operator).replace("_", "").lower() + "options")
    return name and getattr(schema, name + "T")()


def attach_table(record: Any, table: Any) -> None:
    """Put an option table into whichever of an operator's two unions holds its kind."""
    name = type(table).__name__.removesuffix("T")
    if isinstance(table, CircleTable):
        record.builtinOptionsType, record.builtinOptions = table.member, table
    elif name in _UNION_1:
        record.builtinOptionsType, record.builtinOptions = _UNION_1[name], table
    else:
        record.builtinOptions2Type, record.builtinOptions2 = _UNION_2[name], table


@functools.cache
def _option_name(field: str) -> str:
    return re.sub(r"[A-Z]", lambda capital: "_" + capital[0].lower(), field)


def read_table(table: Any) -> dict[str, Any]:
    """A table's fields under the schema's own snake_case names, with enumerations by name."""
    options: dict[str, Any] = {}
    for field, value in vars(table).items():
        name = _option_name(field)
        if isinstance(value, np.ndarray):
            value = value.tobytes() if value.dtype == np.uint8 else tuple(value.tolist())
        elif isinstance(value, bytes):
            value = value.decode(errors="surrogateescape")
        elif name in _ENUMS and isinstance(value, int):
            value = _ENUMS[name].get(value, value)
        options[name] = value
    return options


def fill_table(table: Any, options: dict[str, Any]) -> None:
    """The inverse of `read_table`."""
    for field in vars(table):
        name = _option_name(field)
        if name not in options:
            continue
        value = options[name]
        if isinstance(value, bytes):
            value = np.frombuffer(value, np.uint8)
        elif isinstance(value, str):
            value = _codes(_ENUMS[name])[value] if name in _ENUMS else value.encode(errors="surrogateescape")
        setattr(table, field, value)


def choices(option: str) -> list[str] | None:
    """The names that an enumerated option may take."""
    return list(_ENUMS[option].values()) if option in _ENUMS else None
