"""What TFLite's operators have in common: fused activations, options that change nothing, and the scale of a bias."""

from collections.abc import Callable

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


def activation(name: str) -> Callable[[Array], Array]:
    if name not in ACTIVATIONS:
        raise Unknown(f"the fused activation {name} is unknown")
    return ACTIVATIONS[name]


def _activate(result: Exact, name: str) -> Exact:
    # No activation is steeper than 1, so the bound on its argument holds for its value.
    y, inner = activation(name)(result.value), result.roundoff
    if name == "TANH":
        return Exact(y, lambda: for_function(y) + (inner() if inner else 0), result.extra, result.steps)
    return Exact(y, inner, result.extra, result.steps)


table = _TFLiteTable()
