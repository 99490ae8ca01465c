"""Faults of current runtimes that the generated layers run into. docs/runtime-faults.md gives the evidence for each."""

from collections.abc import Callable
from dataclasses import dataclass

LITERT = ("litert-ref", "litert", "xnnpack")


@dataclass(frozen=True)
class Fault:
    name: str
    backends: tuple[str, ...]
    operators: str
    applies: Callable = lambda m: True
    kind: str = "kernel"


def _lone_auxiliary(m):
    return m.inputs[9] is not None and m.inputs[10] is None


def _reaches_the_end(m):
    return 9 in m.inputs[2].data or m.inputs[2].shape[0] < len(m.inputs[0].shape)


_CLAMPING = (
    "ADD SUB MUL DIV CONV_2D DEPTHWISE_CONV_2D CONV_3D TRANSPOSE_CONV CONV_3D_TRANSPOSE FULLY_CONNECTED "
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D"
)

FAULTS = [
    Fault("fused-tanh", (*LITERT, "tflm"), _CLAMPING, lambda m: m.options["fused_activation_function"] == "TANH"),
    Fault("hybrid-matmul-batches", LITERT, "BATCH_MATMUL", lambda m: m.kind == "hybrid" and len(m.inputs[0].shape) > 3),
    Fault("quantized-product", ("litert", "xnnpack", "litert-ref"), "REDUCE_PROD", lambda m: m.kind == "int8"),
    Fault(
        "hybrid-bidirectional-rnn",
        LITERT,
        "BIDIRECTIONAL_SEQUENCE_RNN",
        lambda m: m.kind == "hybrid" and (m.options["asymmetric_quantize_inputs"] or m.options["merge_outputs"]),
    ),
    Fault("lrn-window", ("litert-ref",), "LOCAL_RESPONSE_NORMALIZATION"),
    Fault("sqrt-truncates", LITERT, "SQRT", lambda m: m.kind == "int8", "rounding"),
    Fault("matrix-diag-zero-point", LITERT, "MATRIX_DIAG", lambda m: m.kind == "int8"),
    Fault("int16-bilinear", LITERT, "RESIZE_BILINEAR", lambda m: m.kind == "int16"),
    Fault("strided-slice-offset", LITERT, "STRIDED_SLICE", lambda m: m.options["offset"] and _reaches_the_end(m)),
    Fault(
        "merged-lstm-state",
        LITERT,
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        lambda m: m.options["merge_outputs"] and not m.options["time_major"] and m.inputs[0].shape[0] > 1,
    ),
    Fault(
        "stacked-rnn-input",
        LITERT,
        "BIDIRECTIONAL_SEQUENCE_RNN",
        lambda m: _lone_auxiliary(m) and not m.options["time_major"],
    ),
    Fault(
        "integer-lstm-peephole",
        LITERT,
        "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM",
        lambda m: m.kind == "int8" and m.inputs[10] is not None and m.inputs[16] is not None,
    ),
    Fault("tflm-space-to-batch", ("tflm",), "SPACE_TO_BATCH_ND", lambda m: m.kind == "int8"),
    Fault(
        "tflm-int32-add",
        ("tflm",),
        "ADD",
        lambda m: m.kind == "int32" and m.options["fused_activation_function"] != "NONE",
    ),
    Fault(
        "tflm-detection-count",
        ("tflm",),
        "CUSTOM:TFLite_Detection_PostProcess",
        lambda m: m.options["max_classes_per_detection"] > 1,
    ),
    Fault(
        "tflm-embedding-scales",
        ("tflm",),
        "EMBEDDING_LOOKUP",
        lambda m: m.kind == "hybrid" and not m.inputs[1].quantization.per_tensor,
    ),
    Fault("tflm-hybrid-lstm", ("tflm",), "UNIDIRECTIONAL_SEQUENCE_LSTM", lambda m: m.kind == "hybrid"),
    Fault(
        "tflm-lstm-activation",
        ("tflm",),
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        lambda m: m.kind == "float32" and m.options["fused_activation_function"] != "TANH",
    ),
]


def known_fault(m, backend):
    return any(backend in each.backends and m.operator in each.operators.split() and each.applies(m) for each in FAULTS)


def known_fault_of_node(node):
    """ONNX Runtime's `packed_zero_points` and `lone_causal_query`."""
    given = node.feeds | node.constants
    if node.operator.endswith("MatMulNBits"):
        return "x4" in given and "x3" in given and given["x3"].dtype == "uint8"
    return node.operator == "Attention" and "is_causal" in node.options and "x4" in given and given["x0"].shape[-2] == 1
