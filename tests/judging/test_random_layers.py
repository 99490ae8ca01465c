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
