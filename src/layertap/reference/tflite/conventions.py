"""What TFLite's operators have in common: fused activations, options that change nothing, and the scale of a bias."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import for_function
from layertap.reference.kernel import Call, Exact, Kernel, Table, Unknown, as_results

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "TANH": np.tanh,
    "SIGN_BIT": lambda x: np.signbit(x).astype(x.dtype),
}

# These pick an implementation, or repeat what the tensors already say.
_NO_EFFECT = {
    "asymmetric_quantize_inputs",
    "depth_multiplier",
    "idx_out_type",
    "in_data_type",
    "num",
    "out_data_type",
    "out_type",
    "output_type",
    "pot_scale_int16",
    "quantized_bias_type",
    "validate_indices",
    "values_count",
}
# Kernels read these through their layer, as one window.
_WINDOW = {f"stride_{axis}" for axis in "dhw"} | {f"dilation_{axis}_factor" for axis in "dhw"}
# The slots of data, weights and bias.
_BIASED = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
}


class _TFLiteTable(Table):
    def prepare(self, kernel: Kernel, call: Call) -> list[Array | None]:
        inputs = super().prepare(kernel, call)
        if kernel.moves and call.layer.outputs:
            return _in_the_outputs_terms(inputs, call)
        data, weights, slot = _BIASED.get(call.layer.operator, (0, 0, len(inputs)))
        if slot < len(inputs) and (bias := call.stored[slot]) is not None and bias.dtype.kind == "i":
            # An integer bias is added to the accumulator, whatever scale its own tensor records.
            x, w = call.input(data).quantization, call.input(weights).quantization
            if x and w:
                inputs[slot] = bias.reshape(-1) * (x.scale.astype(np.float64) * w.scale)
        return inputs

    def apply(self, kernel: Kernel, inputs: list[Array | None], call: Call) -> list[Exact]:
        wanted = kernel.keywords()
        options = dict(call.layer.options)
        fused = "NONE" if "fused_activation_function" in wanted else options.pop("fused_activation_function", "NONE")
        keywords = {name: options.pop(name) for name in wanted if name in options}
        for name, value in options.items():
            if value and name not in _NO_EFFECT and name not in _WINDOW and not name.startswith("_"):
                raise Unknown(f"the reference doesn't know {call.layer.operator}'s option {name}")
        if "call" in wanted:
            keywords["call"] = call
        results = as_results(kernel.function(*inputs, **keywords))
        if fused != "NONE":
            results[0] = _activate(results[0], fused)
        return results


def _in_the_outputs_terms(inputs: list[Array | None], call: Call) -> list[Array | None]:
    """Where only one side of a move has a scale, the bytes are moved as they are."""
    target = call.layer.outputs[0]
    for slot, (source, stored) in enumerate(zip(call.layer.inputs, call.stored, strict=True)):
        if source is None or stored is None or source.dtype != target.dtype or stored.itemsize > 2:
            continue
        if source.quantization and not target.quantization:
            inputs[slot] = stored
        elif target.quantization and target.quantization.per_tensor and not source.quantization:
            inputs[slot] = target.real(stored)
    return inputs


def activation(name: str) -> Callable[[Array], Array]:
    if name not in ACTIVATIONS:
        raise Unknown(f"the fused activation {name} is unknown")
    return ACTIVATIONS[name]


def _activate(result: Exact, name: str) -> Exact:
    # No activation is steeper than 1, so the bound on its argument holds for its value.
    y, inner = activation(name)(result.value), result.roundoff
    if name == "TANH":
        return replace(result, value=y, roundoff=lambda: for_function(y) + (inner() if inner else 0))
    return replace(result, value=y)


table = _TFLiteTable()
