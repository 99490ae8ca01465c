"""Small models, and faults to plant in any model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import layertap as lt
from layertap.backends.planted import Planted
from layertap.graph import Constant, Layer
from layertap.runtime.optimize import plan

_SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared_names(pattern):
    """Names to parametrize over. Without ../shared there is one, so that the test skips with its reason."""
    return sorted(path.stem for path in _SHARED.glob(pattern)) or ["missing"]


def corpus(shared, name):
    return shared / f"corpus/tflite/{name}.tflite", shared / f"corpus/feeds/{name}.npz"


def chain(*operators, shape=(2, 8), dtype="float32"):
    """Unary operators in a row, named t0, t1 and so on."""
    build = lt.Builder()
    x = build.input("x", shape, dtype)
    for index, operator in enumerate(operators):
        x = build.layer(operator, x, name=f"t{index}")
    build.output(x)
    return build.graph()


def float_cnn(depth=6):
    random, build = np.random.default_rng(0), lt.Builder()
    x = build.input("x", (1, 8, 8, 3))
    for index in range(depth):
        weights = random.normal(0, (4.5 * x.shape[-1]) ** -0.5, (4, 3, 3, x.shape[-1])).astype(np.float32)
        bias = random.normal(0, 0.1, 4).astype(np.float32)
        x = build.layer("CONV_2D", x, weights, bias, name=f"t{index}", fused_activation_function="RELU")
    build.output(x)
    return build.graph()


def run(graph, backend, feeds, **options):
    with lt.Runtime() as runtime:
        if not isinstance(backend, str):
            runtime.adopt(backend)
            backend = backend.name
        return runtime.load(plan(graph, [backend], lt.OptimizerOptions(**options), runtime)).run(feeds)


def in_float32(backend_name):
    """Backend options for a test that isn't about precision. OpenVINO computes in bfloat16 where the CPU has it."""
    return {"precision": "f32"} if backend_name == "openvino" else {}


#: Without this, ONNX Runtime's integer kernels really are wrong on an x86 CPU that lacks VNNI.
EXACT_INTEGERS = {"session.x64quantprecision": "1"}


def dumped(folder, model, **values):
    np.savez(folder / "d.npz", **values)
    return lt.check(model, observed=folder / "d.npz")


def blamed(result):
    return [(finding.kind, finding.layers) for finding in result.findings]


def damage_layers(graph, faults):
    """`faults` maps the name of a layer's output to a function that damages that layer in a graph."""
    for layer in graph.operations:
        if layer.outputs and layer.outputs[0].name in faults:
            faults[layer.outputs[0].name](graph, layer)


def planted(backend, faults):
    return Planted(backend, lambda graph: damage_layers(graph, faults))


def with_values(tensor, values):
    return replace(tensor, constant=Constant(values), shape=values.shape, source=None)


def then(graph, layer, operator, *operands, **options):
    """Pass the layer's output through one more operator, under the same name."""
    output = layer.outputs[0]
    inner = layer.outputs[0] = replace(output, name=f"{output.name} before {operator}", source=None)
    graph.layers.insert(graph.layers.index(layer) + 1, Layer(operator, [inner, *operands], [output], options))


def add_to(graph, layer, amounts):
    """Add real values, or steps if the output is quantized."""
    output = layer.outputs[0]
    if output.quantization:
        amounts = amounts + 128 * (output.dtype == "uint8")
    quantization = output.quantization and lt.Quantization(output.quantization.scale, 128 * (output.dtype == "uint8"))
    values = np.asarray(amounts).astype(output.dtype)
    constant = lt.Tensor(f"{output.name} offset", values.shape, output.dtype, quantization, Constant(values))
    then(graph, layer, "ADD", constant, fused_activation_function="NONE")


def offset(amount):
    return lambda graph, layer: add_to(graph, layer, np.array([amount]))


def wrong_last_row(graph, layer):
    output = layer.outputs[0]
    amounts = np.zeros(output.shape)
    amounts[:, -1] = 3 if output.quantization else 0.01
    add_to(graph, layer, amounts)


def dropped_activation(graph, layer):
    layer.options["fused_activation_function"] = "NONE"


def swapped_for(operator):
    def swap(graph, layer):
        layer.operator, layer.source = operator, None

    return swap


def wrong_channel_scale(channel, factor):
    def rescale(graph, layer):
        for slot in (1, 2):
            tensor = layer.inputs[slot]
            scale = tensor.quantization.scale.copy()
            scale[channel] *= factor
            layer.inputs[slot] = replace(tensor, quantization=lt.Quantization(scale, 0, tensor.quantization.axis))

    return rescale


def truncation(graph, layer):
    """Half a step less before rounding to nearest is rounding down."""
    x, weights, bias = layer.inputs
    step = layer.outputs[0].quantization.scale / (x.quantization.scale.astype(float) * weights.quantization.scale)
    layer.inputs[2] = with_values(bias, (bias.data - np.rint(step / 2)).astype(bias.data.dtype))


def only_when_fused(first, fault):
    """A fault that shows only while the tensor named `first` is no graph output."""

    def damage(graph, layer):
        names = {tensor.name for tensor in graph.producers()} - {
            tensor.name for tensor in (*graph.inputs, *graph.outputs)
        }
        if first in names:
            fault(graph, layer)

    return damage
