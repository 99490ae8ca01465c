"""Random layers are judged by their distribution, and all around them exactly."""

import numpy as np
import pytest

import layertap as lt
from layertap.backends.planted import Planted
from layertap.report.terminal.check import render

from helpers import blamed, only_when_fused, planted, swapped_for

onnx_models = pytest.importorskip("onnx_models")

DRAWS = {
    "RandomNormalLike<mean=1.0, scale=0.5>(x)": ("float", {"scale": 0.7}),
    "RandomNormal<shape=[8,500]>()": ("float", {"mean": 0.3}),
    "RandomUniformLike<low=-2.0, high=3.0>(x)": ("float", {"high": 3.5}),
    "RandomUniform<shape=[8,500]>()": ("float", {"low": 0.2}),
    "Multinomial<sample_size=600>(x)": ("int32", {"sample_size": 599}),
}


@pytest.mark.parametrize("node", DRAWS)
def test_a_layer_that_draws_from_another_distribution_is_named(tmp_path, backend, node):
    kind, wrong = DRAWS[node]
    path = onnx_models.save(tmp_path / "m.onnx", f"(float[8,500] x) => ({kind}[] y) {{ y = {node} }}")
    result = lt.check(path, backend("onnxruntime"), samples=5)
    assert (result.verdict, result.layers[0].status) == ("ok", "ok"), render(result)
    suspect = planted(backend("onnxruntime"), {"y": lambda graph, layer: layer.options.update(wrong)})
    assert blamed(lt.check(path, suspect)) == [("kernel", [0])]


def test_dead_and_repeated_draws_are_faults(tmp_path):
    path = onnx_models.save(tmp_path / "m.onnx", "(float[8,16] x) => (float[8,16] y) { y = RandomNormalLike(x) }")
    x = np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32)
    for y, verdict in ((x, "ok"), (x * 0, "fault"), (np.tile(x[0], (8, 1)), "fault"), (x * np.nan, "fault")):
        np.savez(tmp_path / "d.npz", x=x * 0, y=y)
        assert lt.check(path, observed=tmp_path / "d.npz").verdict == verdict


def test_coins_follow_their_probabilities(tmp_path):
    path = onnx_models.save(tmp_path / "m.onnx", "(float[4000] x) => (float[4000] y) { y = Bernoulli(x) }")
    x, draws = np.random.default_rng(0).random((2, 4000)).astype(np.float32)
    for y, verdict in ((draws < x, "ok"), (draws > x, "fault")):
        np.savez(tmp_path / "d.npz", x=x, y=np.float32(y))
        assert lt.check(path, observed=tmp_path / "d.npz").verdict == verdict


def test_draws_that_are_quantized_coarsely_are_no_fault(tmp_path, backend):
    text = """(int8[8,500] x) => (int8[8,500] y) {
        real = DequantizeLinear(x, step, zero)  n = RandomNormalLike(real)  y = QuantizeLinear(n, step, zero) }"""
    path = onnx_models.save(tmp_path / "m.onnx", text, step=np.float32(0.5), zero=np.int8(-127))
    result = lt.check(path, backend("onnxruntime"))
    assert result.verdict == "ok", render(result)


def test_draws_that_their_type_can_hardly_tell_apart_are_no_fault(tmp_path, backend):
    text = "(float[200,200] x) => (float[200,200] y) { y = RandomNormalLike<mean=1000.0, scale=0.0001>(x) }"
    path = onnx_models.save(tmp_path / "m.onnx", text)
    assert lt.check(path, backend("onnxruntime")).verdict == "ok"
    np.savez(tmp_path / "d.npz", x=np.zeros((200, 200), np.float32), y=np.full((200, 200), 1000, np.float32))
    assert lt.check(path, observed=tmp_path / "d.npz").verdict == "fault"


DROPOUT = "(float[40,64] x) => (float[40,64] y) { r = Relu(x)  d, mask = Dropout(r, ratio, on)  y = Tanh(d) }"


@pytest.mark.parametrize("text", [DROPOUT, DROPOUT.replace(", mask", "")])
def test_dropout_in_training_mode_is_a_random_layer(tmp_path, backend, text):
    path = onnx_models.save(tmp_path / "m.onnx", text, ratio=np.float32(0.3), on=np.bool_(True))
    result = lt.check(path, backend("onnxruntime"), samples=2)
    assert (result.verdict, result.untouched) == ("ok", "identical"), render(result)


@pytest.mark.parametrize(
    ("dropped", "scale", "flipped", "verdict"),
    [(0.3, 0.7, 0, "ok"), (0.0, 0.7, 0, "fault"), (0.5, 0.7, 0, "fault"), (0.3, 1, 0, "fault"), (0.3, 0.7, 1, "fault")],
)
def test_dropout_is_held_to_its_ratio_its_scale_and_its_mask(tmp_path, dropped, scale, flipped, verdict):
    path = onnx_models.save(tmp_path / "m.onnx", DROPOUT, ratio=np.float32(0.3), on=np.bool_(True))
    x, mask = onnx_models.floats(40, 64), np.random.default_rng(0).random((40, 64)) >= dropped
    r = np.maximum(x, 0)
    d = np.float32(r * mask / scale)
    np.savez(tmp_path / "d.npz", x=x, r=r, d=d, mask=mask != flipped, y=np.tanh(d))
    assert lt.check(path, observed=tmp_path / "d.npz").verdict == verdict


NOISY = """(float[4,64] x) => (float[4,64] y) {
    n = RandomNormalLike(x)  s = Add(x, n)  t = Sin(s)  u = Abs(t)  y = Tanh(u) }"""


def test_the_other_runs_get_the_same_draws(tmp_path, backend):
    result = lt.check(onnx_models.save(tmp_path / "m.onnx", NOISY), backend("onnxruntime"), samples=3)
    assert (result.verdict, result.untouched) == ("ok", "identical")
    assert result.layers[-1].drift < 1e-5


def test_a_fusion_fault_is_found_behind_a_random_layer(tmp_path, backend):
    suspect = planted(backend("onnxruntime"), {"u": only_when_fused("t", swapped_for("Relu"))})
    assert blamed(lt.check(onnx_models.save(tmp_path / "m.onnx", NOISY), suspect)) == [("fusion", [2, 3])]


@pytest.mark.parametrize("operator", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"])
def test_tflites_random_layers(backend, operator):
    build = lt.Builder()
    noise = build.layer(operator, [4, 256], name="noise", shape=(4, 256), dtype="float32")
    build.output(build.layer("ADD", build.input("x", (4, 256)), noise))
    assert lt.check(build.graph(), backend("litert")).verdict == "ok"
    other = "RANDOM_UNIFORM" if "NORMAL" in operator else "RANDOM_STANDARD_NORMAL"
    suspect = planted(backend("litert"), {"noise": swapped_for(other)})
    assert blamed(lt.check(build.graph(), suspect)) == [("kernel", [0])]


def test_reduce_says_that_a_random_layer_has_no_expected_values(tmp_path, backend):
    from layertap.commands.reduce.command import reduce

    def narrower(graph):
        for layer in graph.operations:
            if layer.operator == "RandomNormalLike":
                layer.options["scale"] = 0.1

    path = onnx_models.save(tmp_path / "m.onnx", NOISY)
    (made,) = reduce(path, Planted(backend("onnxruntime"), narrower), None, tmp_path / "out").reproducers
    assert made.folder is None and "random" in made.message
