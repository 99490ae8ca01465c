"""What a layer could be mistaken for: other values of its options, and other operators."""

from typing import Any

from layertap.base.errors import InputError
from layertap.dialects import dialect
from layertap.graph import Layer

#: Options that go together, and that are easily mixed up.
AXIS_PAIRS = [
    ("stride_h", "stride_w"),
    ("dilation_h_factor", "dilation_w_factor"),
    ("filter_height", "filter_width"),
    ("align_corners", "half_pixel_centers"),
    ("adj_x", "adj_y"),
    ("transA", "transB"),
    ("begin_mask", "end_mask"),
    ("exclusive", "reverse"),
    ("alpha", "beta"),
]
_FAMILIES = """
ADD SUB MUL DIV FLOOR_DIV, MAXIMUM MINIMUM, AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D, MEAN SUM REDUCE_MAX REDUCE_MIN,
RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH, FLOOR CEIL ROUND, ARG_MAX ARG_MIN, LOGISTIC TANH, SQRT RSQRT,
SOFTMAX LOG_SOFTMAX, RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR, SIN COS,
LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL,
Add Sub Mul Div, Max Min, AveragePool MaxPool, GlobalAveragePool GlobalMaxPool, Floor Ceil Round, ArgMax ArgMin,
Sigmoid Tanh, HardSigmoid HardSwish, Softmax LogSoftmax, Sin Cos,
Less LessOrEqual Greater GreaterOrEqual Equal,
ReduceMean ReduceSum ReduceMax ReduceMin ReduceL1 ReduceSumSquare ReduceProd
"""
SIBLINGS = [family.split() for family in _FAMILIES.split(",")]
_ONNX_CHOICES = {
    "mode": "nearest linear cubic, constant reflect edge wrap, DCR CRD",
    "coordinate_transformation_mode": "half_pixel pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "padding_mode": "zeros border reflection",
    "activation": "Relu Tanh Sigmoid",
    "approximate": "none tanh",
    "direction": "forward reverse, LEFT RIGHT",
    "reduction": "none add mul max min",
}


def choices(format: str, option: str, value: str) -> list[str]:
    """The words that the option can have where it can have `value`."""
    if format == "onnx":
        groups = [group.split() for group in _ONNX_CHOICES.get(option, "").split(",")]
        return next((group for group in groups if value in group), groups[0])
    from layertap.dialects import tflite_schema

    return [each for each in tflite_schema.choices(option) or () if not option.endswith("type")]


def defaults(layer: Layer) -> dict[str, Any]:
    """The options that a file holds even where they are not set."""
    try:
        return dialect(layer).make(layer.operator, [], "").options
    except InputError:
        return {}
