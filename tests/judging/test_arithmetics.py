"""An arithmetic is accepted for the form of its error, and never for the width of its allowance."""

import json

import numpy as np
import pytest

import layertap as lt
from layertap.commands.instrument import instrumented
from layertap.judging.short_types import TF32, to_bits
from layertap.report.terminal.check import render

from arithmetics import BF16, F16, F32, LAYERS, PRODUCTS, tf32, through
from helpers import blamed, chain, corpus, dumped, float_cnn, run

NAMED = [name for name in LAYERS if LAYERS[name](np.random.default_rng(0)).arithmetic]


def made(name):
    return LAYERS[name](np.random.default_rng(0))


@pytest.mark.parametrize("name", NAMED)
def test_strict_makes_a_finding_of_each_arithmetic(tmp_path, name):
    layer = made(name)
    (found,) = layer.check(layer.kernel(1.0), tmp_path, strict=True).findings
    assert (found.kind, found.layers) == ("precision", [0]) and layer.arithmetic in found.cause


def test_strict_leaves_what_the_model_or_the_user_asked_for(tmp_path, backend):
    layer = made("dynamic-range dense")
    result = layer.check(layer.kernel(1.0), tmp_path, strict=True)
    assert (result.verdict, result.layers[0].arithmetic) == ("ok", None)
    result = lt.check(float_cnn(), backend("litert"), fp16=True, strict=True)
    assert (result.verdict, result.precision, result.layers[0].arithmetic) == ("ok", "float16", "float16")


def test_the_command_line_names_it_once_and_in_the_json(cli, tmp_path):
    layer = made("dense, float16 weights")
    layer.check(layer.kernel(1.0), tmp_path)
    lt.save(layer.graph, tmp_path / "m.tflite")
    text = cli("check", "m.tflite", "--observed", "dump.npz", "--json", "r.json", status=0).stdout
    assert text.count("float16 weights") == 1
    assert json.loads((tmp_path / "r.json").read_text())["layers"][0]["arithmetic"] == "float16 weights"
    cli("check", "m.tflite", "--observed", "dump.npz", "--strict", status=1)


@pytest.mark.parametrize("size", [1e-4, 1e-3, 3e-3])
@pytest.mark.parametrize("family", ["dense", "convolution"])
def test_errors_of_the_size_of_an_arithmetics_are_not_taken_for_it(tmp_path, family, size):
    layer, random = made(f"{family}, float32"), np.random.default_rng(1)
    y = layer.kernel(1.0)
    last_row = np.zeros_like(y)
    last_row[0, -1] = random.normal(0, size, last_row[0, -1].shape)
    faults = {
        "an offset": y + F32(size),
        "a factor": y * F32(1 + size),
        "other weights": layer.kernel(random.normal(1, 3 * size, layer.weights_shape)),
        "one row": y + last_row + F32(size) * (last_row != 0) * 3,
    }
    found = {how: blamed(layer.check(values, tmp_path)) for how, values in faults.items()}
    assert found == {how: [("kernel", [0])] for how in faults}


@pytest.mark.parametrize("steps", [2, 3])
def test_a_few_steps_in_an_int8_layer_are_not_taken_for_float16_sums(tmp_path, steps):
    layer = made("int8 convolution")
    for place in (np.s_[:, -1], np.s_[..., 3], np.s_[0, 5, 5], np.s_[...]):
        y = layer.kernel(1.0).astype(int)
        y[place] += steps
        assert blamed(layer.check(np.clip(y, -128, 127).astype(np.int8), tmp_path)) == [("kernel", [0])], place


def test_a_fault_shows_through_the_noise_of_float16_sums(tmp_path):
    layer = made("convolution, float16 sums")
    y = layer.kernel(1.0)
    y[:, -1] = through(F16, y[:, -1] + 0.05)
    assert blamed(layer.check(y, tmp_path)) == [("kernel", [0])]


@pytest.mark.parametrize("ties", ["even", "away", "cut"])
def test_tf32_is_recognised_however_it_is_converted(tmp_path, ties):
    layer = made("dense, tf32")
    weights, bias = (tensor.data for tensor in layer.graph.operations[0].inputs[1:])
    y = to_bits(layer.x, TF32, ties) @ to_bits(weights, TF32, ties).T + bias
    assert layer.check(y, tmp_path).layers[0].arithmetic == "tf32"


def test_rounding_to_fewer_bits_agrees_with_the_types_themselves():
    values = np.random.default_rng(0).uniform(1, 1000, 100_000).astype(F32)
    assert np.array_equal(to_bits(values, TF32, "even"), through(F16, values))
    assert np.array_equal(to_bits(values, TF32, "away"), tf32(values))


def test_float16_values_one_unit_off_are_float16(tmp_path):
    layer = made("dense, float16")
    y = (layer.kernel(1.0).view(np.uint32) + 1).view(F32)
    result = layer.check(y, tmp_path)
    assert (result.verdict, result.precision) == ("ok", "float16")


@pytest.mark.parametrize(("name", "shown"), [("tf32", "tf32"), ("bfloat16", "bfloat16"), ("float16 weights", "tf32")])
def test_a_region_shows_its_arithmetic_at_its_end(tmp_path, name, shown):
    random, build = np.random.default_rng(0), lt.Builder()
    x = y = random.normal(size=(8, 64)).astype(F32)
    tensor = build.input("x", x.shape)
    for number in range(2):
        weights, bias = random.normal(0, 1 / 8, (64, 64)).astype(F32), np.zeros(64, F32)
        tensor = build.layer("FULLY_CONNECTED", tensor, weights, bias, name=f"t{number}")
        y = PRODUCTS[name](y, weights, bias)
    build.output(tensor)
    result = dumped(tmp_path, build.graph(), x=x, t1=y)
    assert (result.findings, result.layers[1].arithmetic) == ([], shown), render(result)
    assert blamed(dumped(tmp_path, build.graph(), x=x, t1=y * F32(1.001))) == [("region", [0, 1])]


def test_winograd_shows_behind_an_activation(tmp_path):
    layer, build = made("convolution, Winograd"), lt.Builder()
    weights, bias = (tensor.data for tensor in layer.graph.operations[0].inputs[1:])
    inner = build.layer("CONV_2D", build.input("x", layer.x.shape), weights, bias, padding="VALID")
    build.output(build.layer("RELU", inner, name="y"))
    result = dumped(tmp_path, build.graph(), x=layer.x, y=np.maximum(layer.kernel(1.0), 0))
    assert (result.findings, result.layers[1].arithmetic) == ([], "Winograd")


def test_a_tap_and_the_next_layer_may_break_a_tie_differently(tmp_path):
    """As LiteRT's GPU does, which rounds an int8 tensor in float16 once for each."""
    random, build = np.random.default_rng(0), lt.Builder()
    x, gain = random.integers(-128, 128, (2, 64, 256)).astype(np.int8)
    factor = build.constant(gain, quantization=lt.Quantization(1 / 127))
    a = build.layer("MUL", build.input("x", x.shape, "int8", lt.Quantization(1.0)), factor, name="a")
    build.output(build.layer("QUANTIZE", a, name="b", quantization=lt.Quantization(0.4)))
    exact = x * (gain / 127)

    def verdict(read):
        a, b = (np.clip(np.rint(values), -128, 127).astype(np.int8) for values in (exact, read / 0.4))
        return dumped(tmp_path, build.graph(), x=x, a=a, b=b).verdict

    assert verdict(np.rint(exact + random.uniform(-0.06, 0.06, x.shape))) == "ok"
    assert verdict(np.rint(exact) + random.choice([-1, 0, 1], x.shape, p=[0.015, 0.97, 0.015])) == "fault"


def test_a_layer_is_unchecked_where_zeros_would_pass(tmp_path):
    x = np.random.default_rng(0).uniform(1e8, 2e8, (2, 8)).astype(F32)
    result = dumped(tmp_path, chain("SIN"), x=x, t0=np.sin(x))
    assert (result.verdict, result.layers[0].status) == ("incomplete", "unchecked")
    assert "zeros would pass too" in render(result)


def test_small_results_in_a_short_type_are_still_judged(tmp_path):
    x = through(BF16, np.random.default_rng(0).uniform(-6, -4, (2, 8)))
    assert dumped(tmp_path, chain("LOGISTIC"), x=x, t0=through(BF16, 1 / (1 + np.exp(-x)))).verdict == "ok"
    assert dumped(tmp_path, chain("LOGISTIC"), x=x, t0=x * 0).verdict == "fault"


@pytest.mark.parametrize(
    ("operator", "operands"), [("RESHAPE", [[16]]), ("TRANSPOSE", [[1, 0]]), ("REDUCE_MAX", [[1]]), ("RELU", [])]
)
def test_a_quantized_move_may_not_be_one_step_off_anywhere(tmp_path, operator, operands):
    build, x = lt.Builder(), np.arange(16, dtype=np.int8).reshape(2, 8)
    build.output(build.layer(operator, build.input("x", x.shape, "int8", lt.Quantization(0.1, 3)), *operands, name="y"))
    y = run(build.graph(), "reference", {"x": x})["y"]
    assert dumped(tmp_path, build.graph(), x=x, y=y).verdict == "ok"
    y.flat[-1] += 1
    assert blamed(dumped(tmp_path, build.graph(), x=x, y=y)) == [("kernel", [0])]


def test_a_nan_that_becomes_a_number_is_told(tmp_path):
    x = np.float32(np.arange(16).reshape(2, 8) / 8)
    x[0, 0] = np.nan
    assert dumped(tmp_path, chain("EXP"), x=x, t0=np.exp(x)).verdict == "ok"
    result = dumped(tmp_path, chain("EXP"), x=x, t0=np.nan_to_num(np.exp(x)))
    assert result.verdict == "incomplete" and "1 of 16 elements that are NaN" in render(result)


def test_a_nan_that_is_lost_between_two_dumped_tensors_is_told(tmp_path):
    x = np.float32(np.arange(16).reshape(2, 8) / 8)
    x[0, 0] = np.nan
    assert dumped(tmp_path, chain("EXP", "ABS"), x=x, t1=np.exp(x)).verdict == "ok"
    assert dumped(tmp_path, chain("EXP", "ABS"), x=x, t1=np.nan_to_num(np.exp(x))).verdict == "incomplete"


@pytest.mark.parametrize("short", [F16, BF16])
def test_a_short_types_region_with_weights_5_percent_off_is_not_ok(tmp_path, short):
    random, build = np.random.default_rng(0), lt.Builder()
    x, first, second = random.standard_normal((3, 128, 128), np.float32) / np.float32([[[1]], [[11]], [[11]]])
    inner = build.layer("FULLY_CONNECTED", build.input("x", x.shape), first, None)
    build.output(build.layer("FULLY_CONNECTED", inner, second, None, name="y"))

    def verdict(weights):
        hidden = through(short, through(short, x) @ through(short, weights).T)
        return dumped(tmp_path, build.graph(), x=x, y=through(short, hidden @ through(short, second).T)).verdict

    assert verdict(first) == "ok"
    assert verdict(first * 1.05) != "ok"
    assert verdict(first * random.normal(1, 0.05, first.shape)) != "ok"


def test_int16_softmax_over_many_classes_is_really_tested(backend, tmp_path):
    build, x = lt.Builder(), np.random.default_rng(0).integers(-32768, 32768, (2, 1000)).astype(np.int16)
    logits = build.input("x", x.shape, "int16", lt.Quantization(4 / 32768))
    build.output(build.layer("SOFTMAX", logits, beta=1.0, name="y", quantization=lt.Quantization(2**-15)))
    assert lt.check(build.graph(), backend("litert"), x).verdict == "ok"
    assert dumped(tmp_path, build.graph(), x=x, y=x * 0).verdict == "fault"


@pytest.mark.parametrize("model", ["resnet8_float", "dtln_float", "vww_float"])
def test_xnnpacks_own_float16_kernels_pass(shared, tmp_path, model):
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.options import CpuOptions, HardwareAccelerator, Options

    path, feeds = corpus(shared, model)
    tapped, feeds = instrumented(lt.load(path))[0], dict(np.load(feeds))
    # Without its signature, which lists only the model's own outputs.
    tapped.origin = None
    lt.save(tapped, tmp_path / "m.tflite")
    options = Options(HardwareAccelerator.CPU, cpu_options=CpuOptions(xnnpack_flags=7))
    try:
        compiled = CompiledModel.from_buffer((tmp_path / "m.tflite").read_bytes(), options=options)
    except RuntimeError:
        pytest.skip("XNNPACK has no float16 kernels for this processor")
    signature, inputs, outputs = compiled.get_signature_by_index(0), compiled.create_input_buffers(0), {}
    for name, buffer in zip(signature["inputs"], inputs, strict=True):
        buffer.write(feeds[name])
    buffers, details = compiled.create_output_buffers(0), compiled.get_output_tensor_details(signature["key"])
    compiled.run_by_index(0, inputs, buffers)
    for name, buffer in zip(signature["outputs"], buffers, strict=True):
        shape = details[name]["shape"]
        outputs[name] = buffer.read(int(np.prod(shape)), details[name]["dtype"]).reshape(shape)
    result = dumped(tmp_path, path, **feeds, **outputs)
    assert (result.verdict, result.precision) == ("ok", "float16"), render(result)


@pytest.mark.parametrize(
    ("second", "verdict"), [([2, 2, 3, 4], "ok"), ([1, 3, 3, 4], "fault"), ([0, 2, 3, 4], "fault")]
)
def test_a_tie_may_be_broken_one_way_for_the_tap_and_the_other_for_the_next_layer(tmp_path, second, verdict):
    """Of the exact values 1.5, 2, 3 and 4, only the first has another side, and that is 2."""
    build, step = lt.Builder(), lt.Quantization(1.0)
    x = build.input("x", (1, 2, 1, 4), "int8", quantization=step)
    mean = build.layer("AVERAGE_POOL_2D", x, filter_height=2, filter_width=1, padding="VALID", name="mean")
    build.output(build.layer("RESHAPE", mean, np.array([4], np.int32), name="y"))
    values = {"x": [[[[1, 2, 3, 4]], [[2, 2, 3, 4]]]], "mean": [[[[1, 2, 3, 4]]]], "y": second}
    result = dumped(tmp_path, build.graph(), **{name: np.array(each, np.int8) for name, each in values.items()})
    assert result.verdict == verdict, render(result)
