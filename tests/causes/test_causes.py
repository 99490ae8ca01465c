"""Causes and patterns. A real runtime runs a graph that has the mistake, or a dump is spoilt with plain NumPy."""

import random
import sys
from dataclasses import replace

import numpy as np
import pytest
from convolution import Conv

import layertap as lt
from layertap.generators.tflite import CASES, Maker

from helpers import corpus, dropped_activation, planted, run, swapped_for, truncation, with_values, wrong_channel_scale

REAL = {
    "armnn-int8-pad-zero-point": ("pads with 0 instead of the zero point", "border"),
    "openvino-transpose-conv-activation": ("skips the fused activation RELU", "saturated values"),
    "openvino-resize-antialias": ("ignores antialias=1", None),
    "ort-maxpool-dilated-same": ("works out its SAME padding without the dilation", "shape"),
    "tflm-space-to-batch-padding": ("pads with -16 instead of the zero point", "border"),
    "litert-ref-int8-bilinear-drift": (
        "keeps its step between samples to 10 fractional bits, so the position drifts",
        None,
    ),
    "armnn-grouped-conv": ("ignores its groups, and reads the input as if it had only its filters' channels", None),
}


@pytest.mark.parametrize("case", REAL)
def test_real_faults_from_their_dumps(shared, case):
    folder = shared / "faults" / case
    if (folder / "model.onnx").exists():
        pytest.importorskip("onnx")
    (found,) = lt.check(
        next(folder.glob("model.*")), None, folder / "inputs.npz", observed=folder / "observed.npz"
    ).findings
    assert (found.cause, found.pattern) == REAL[case]


def test_a_fused_group_gets_a_cause(shared, backend):
    folder = shared / "faults/ort-transpose-matvec-fusion"
    (found,) = lt.check(folder / "model.onnx", backend("onnxruntime"), folder / "inputs.npz").findings
    assert found.cause == "Transpose only reshapes, so the transposition is lost"


def test_a_pad_folded_into_a_pool_gets_a_cause(shared, old_onnxruntime):
    folder = shared / "faults/ort-pad-maxpool-fusion"
    (found,) = lt.check(folder / "model.onnx", None, folder / "inputs.npz", python=old_onnxruntime).findings
    assert (found.cause[:27], found.pattern) == ("Pad loses its padding value", "border")


def test_memory_that_was_never_set_is_different_on_each_run(shared, backend):
    folder = shared / "faults/tflm-space-to-batch-padding"
    (found,) = lt.check(folder / "model.tflite", backend("tflm"), folder / "inputs.npz").findings
    assert found.pattern == "border; different on each run"


def operand(slot, change):
    def damage(graph, layer):
        layer.inputs[slot] = with_values(layer.inputs[slot], np.ascontiguousarray(change(layer.inputs[slot].data)))

    return damage


def first_scale(graph, layer):
    for slot in (1, 2):
        old = layer.inputs[slot].quantization
        layer.inputs[slot] = replace(
            layer.inputs[slot], quantization=lt.Quantization(old.scale * 0 + old.scale[0], 0, old.axis)
        )


def option(**options):
    return lambda graph, layer: layer.options.update(options)


PLANTED = [
    ("resnet8_int8", 1, operand(2, lambda bias: bias * 0), "skips the bias"),
    ("resnet8_float", 1, operand(2, lambda bias: bias * 0 + bias[0]), "uses the bias's first value for every channel"),
    ("resnet8_int8", 2, first_scale, "uses the first channel's scale for all of the weights"),
    ("resnet8_float", 4, dropped_activation, "skips the fused activation RELU"),
    ("resnet8_float", 1, operand(1, lambda w: w[:, ::-1, ::-1]), "mirrors the kernel"),
    (
        "resnet8_float",
        5,
        operand(1, lambda w: w.transpose(0, 3, 1, 2).reshape(w.shape)),
        "reads the weights with its axes",
    ),
    ("resnet8_int8", 14, operand(1, lambda w: w.reshape(w.shape[::-1]).T), "reads the weights transposed"),
    ("resnet8_int8", 4, truncation, "truncates (rounds down)"),
    ("resnet8_float", 3, swapped_for("SUB"), "computes SUB instead"),
    ("resnet8_float", 1, option(fused_activation_function="RELU_N1_TO_1"), "RELU_N1_TO_1 instead of RELU"),
]


@pytest.mark.parametrize(("model", "index", "damage", "says"), PLANTED, ids=[each[3] for each in PLANTED])
def test_a_mistake_that_the_runtime_really_makes(shared, backend, model, index, damage, says):
    path, feeds = corpus(shared, model)
    graph = lt.load(path)
    (found,) = lt.check(
        graph, planted(backend("litert"), {graph.operations[index].outputs[0].name: damage}), feeds
    ).findings
    assert says in (found.cause or "")
    assert "mistakes fit" not in found.cause


def test_one_channel_with_another_scale_has_a_pattern_and_no_cause(shared, backend):
    path, feeds = corpus(shared, "resnet8_int8")
    graph = lt.load(path)
    fault = {graph.operations[2].outputs[0].name: wrong_channel_scale(5, 1.5)}
    (found,) = lt.check(graph, planted(backend("litert"), fault), feeds).findings
    assert (found.cause, found.pattern) == (None, "channel 5; constant factor of 1.5")


BY_HAND = {
    "ignores the input's zero point": lambda c: c.steps(zero=0, fill=0),
    "pads with 0 instead of the zero point": lambda c: c.steps(fill=0),
    "pads on the other side": lambda c: c.steps(pads=(1, 0)),
    "leaves out the output's zero point": lambda c: c.steps() + 20,
    "reads the input as unsigned": lambda c: c.steps(c.x.view(np.uint8)),
    "wraps around instead of saturating": lambda c: c.steps().astype(int).astype(np.int8),
    "adds up in 16 bits, which wrap around": lambda c: c.steps(sums=lambda total: total.astype(np.int16)),
    "reads the input as channels-first": lambda c: c.steps(c.x.reshape(1, 19, 16, 16).transpose(0, 2, 3, 1)),
    "writes its output as channels-first": lambda c: c.steps().transpose(0, 3, 1, 2).reshape(1, 8, 8, 19),
    "passes its input through unchanged": lambda c: c.x.ravel()[: 8 * 8 * 19].reshape(1, 8, 8, 19),
    "leaves its output unwritten, or writes only 0": lambda c: c.steps() * 0,
}


@pytest.mark.parametrize("cause", BY_HAND)
def test_a_mistake_made_by_hand(tmp_path, cause):
    conv = Conv()
    assert conv.finding(tmp_path, BY_HAND[cause](conv)).cause.startswith(cause)


def test_a_stale_output(tmp_path):
    conv = Conv()
    found = conv.finding(tmp_path, conv.steps(), conv.steps(), x=[conv.x, conv.x[:, ::-1]])
    assert found.cause == "leaves the previous sample's result in its output"


PLACES = {
    "last row": np.s_[:, -1],
    "first column": np.s_[:, :, 0],
    "channels 3, 11": np.s_[..., [3, 11]],
    "tail past a multiple of 16 (channels 16-18)": np.s_[..., 16:],
    "border": np.pad(np.zeros((1, 6, 6, 19), bool), ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=True),
    None: np.random.default_rng(0).random((1, 8, 8, 19)) < 0.1,
}


@pytest.mark.parametrize("pattern", PLACES)
def test_noise_in_one_place_gets_that_pattern_and_no_cause(tmp_path, pattern):
    conv = Conv()
    y = conv.steps()
    y[PLACES[pattern]] = np.random.default_rng(1).integers(-128, 128, y[PLACES[pattern]].shape)
    found = conv.finding(tmp_path, y)
    assert (found.cause, found.pattern) == (None, pattern)


def test_a_constant_offset(tmp_path):
    conv = Conv()
    found = conv.finding(tmp_path, conv.steps() + 7)
    assert (found.cause, found.pattern) == (
        "gives its output the zero point -13 instead of -20",
        "constant offset of 7 steps",
    )


def test_several_that_fit_are_all_given(tmp_path):
    build = lt.Builder()
    build.output(build.layer("SUB", build.input("a", (40,)), np.float32(np.arange(40)), name="y"))
    np.savez(tmp_path / "d.npz", a=np.zeros(40, "f"), y=np.float32(np.arange(40)))
    (found,) = lt.check(build.graph(), observed=tmp_path / "d.npz").findings
    assert found.cause == "swaps its operands; or computes ADD instead (2 mistakes fit)"


def test_float16_inside_one_layer(shared, backend, tmp_path):
    path, feeds = corpus(shared, "anomaly_float")
    graph, x = lt.load(path), next(iter(np.load(feeds).values()))
    values = {graph.inputs[0].name: x}
    for layer in graph.operations:
        kind = np.float16 if layer.index == 3 else np.float64
        weights, bias = (each.data.astype(kind).astype(float) for each in layer.inputs[1:])
        x = x.astype(kind).astype(float) @ weights.T + bias
        x = values[layer.outputs[0].name] = (np.maximum(x, 0) if layer.index < 9 else x).astype(kind).astype("f")
    np.savez(tmp_path / "d.npz", **values)
    result = lt.check(graph, observed=tmp_path / "d.npz")
    assert (result.verdict, result.layers[3].arithmetic, result.precision) == ("ok", "float16", "float32")
    (found,) = lt.check(graph, observed=tmp_path / "d.npz", strict=True).findings
    assert (found.kind, found.layers, found.cause) == ("precision", [3], "computes in float16")


def test_a_result_that_changes_is_different_on_each_run(tmp_path):
    (script := tmp_path / "board.py").write_text(
        "import sys, numpy\n"
        "y = numpy.abs(numpy.fromfile(sys.argv[2] + '/0.bin', 'f').reshape(1, 8, 8, 4))\n"
        "y[:, -1] = numpy.random.rand(8, 4)\n"
        "y.tofile(sys.argv[3] + '/0.bin')"
    )
    build = lt.Builder()
    build.output(build.layer("ABS", build.input("x", (1, 8, 8, 4))))
    options = {"run": f"{sys.executable} {script} {{model}} {{inputs}} {{outputs}}"}
    (found,) = lt.check(build.graph(), "command", backend_options=options).findings
    assert (found.cause, found.pattern) == (None, "last row; different on each run")


@pytest.mark.parametrize("share", [0.1, 1])
def test_random_corruption_of_any_operator_gets_no_cause(tmp_path, share):
    generator, blamed, causes = np.random.default_rng(0), 0, []
    for operator in sorted(CASES):
        for seed in range(3):
            m = Maker(operator, random.Random(seed).randint)
            values = dict(m.feeds)
            for name, y in run(m.graph, "reference", m.feeds).items():
                noise = generator.normal(0, 1 if y.dtype.kind == "f" else 30, y.shape)
                noise = (
                    noise > 0
                    if y.dtype == bool
                    else noise.astype(int if y.dtype.kind in "iu" else float).astype(y.dtype)
                )
                values[m.graph.named_outputs()[name].name] = np.where(generator.random(y.shape) < share, y + noise, y)
            np.savez(tmp_path / "d.npz", **values)
            findings = lt.check(m.graph, observed=tmp_path / "d.npz").findings
            blamed += bool(findings)
            causes += [(operator, seed, each.cause) for each in findings if each.cause]
    assert blamed > len(CASES)
    assert causes == []


def test_a_quantized_onnx_layer_gets_a_cause(tmp_path):
    onnx_models = pytest.importorskip("onnx_models")
    conv = Conv()
    settings = {
        "xs": np.float32(0.02),
        "xz": np.int8(9),
        "ws": np.float32(0.01),
        "wz": np.int8(0),
        "ys": np.float32(0.05),
    }
    settings |= {"yz": np.int8(-20), "w": conv.w.transpose(0, 3, 1, 2), "b": conv.bias, "bs": np.float32(0.0002)}
    window = "<strides = [2, 2], pads = [0, 0, 1, 1]>"
    bodies = [
        f"y = QLinearConv {window} (x, xs, xz, w, ws, wz, ys, yz, b)",
        f"""p = DequantizeLinear(x, xs, xz) q = DequantizeLinear(w, ws, wz) r = DequantizeLinear(b, bs)
        c = Conv {window} (p, q, r) y = QuantizeLinear(c, ys, yz)""",
    ]
    for body in bodies:
        model = onnx_models.save(
            tmp_path / "m.onnx", f"(int8[1,19,16,16] x) => (int8[1,19,8,8] y) {{ {body} }}", **settings
        )
        for cause in list(BY_HAND)[:7]:
            y = np.clip(BY_HAND[cause](conv), -128, 127).astype(np.int8)
            np.savez(tmp_path / "d.npz", x=conv.x.transpose(0, 3, 1, 2), y=y.transpose(0, 3, 1, 2))
            assert cause in (lt.check(model, observed=tmp_path / "d.npz").findings[0].cause or ""), body
