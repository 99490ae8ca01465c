"""Which layers outlive a runtime's optimizer."""

import numpy as np
import pytest

import layertap as lt
from layertap.dialects import dialect
from layertap.probing.probe import Probe, Suspect

from helpers import chain
from onnx_models import floats, integers, save

DENSE = "(float[2,8] x) => (float[2,8] y) { a = MatMul(x, w)  b = Add(a, c)  r = Relu(b)  s = Sin(r)  y = Cos(s) }"
RESIDUAL = """(float[1,16,6,6] x) => (float[1,16,6,6] y) {
    a = Conv(x, w)  b = Relu(a)  c = Conv(b, v)  d = Add(c, b)  e = Relu(d)  f = Conv(e, w)  y = Sin(f) }"""
QUANTIZED = """(float[2,8] x) => (float[2,8] y) {
    q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  v = DequantizeLinear(w, s, z)  b = MatMul(a, v)
    r = QuantizeLinear(b, t, z)  c = DequantizeLinear(r, t, z)  y = Sin(c) }"""
TWICE = """(float[2,8] x) => (float[2,8] y) {
    a = Sin(x)  q = QuantizeLinear(a, s, z)  b = DequantizeLinear(q, s, z)
    r = QuantizeLinear(b, t, z)  c = DequantizeLinear(r, t, z)  y = Cos(c) }"""


@pytest.fixture
def suspect(backend):
    with lt.Runtime() as runtime:
        runtime.adopt(backend("onnxruntime"))
        yield Suspect(runtime, "onnxruntime", lt.OptimizerOptions())


def unfused_outputs(suspect, path):
    """Their names. Tapping them must change neither the outputs nor the integer kernels."""
    graph = lt.load(path)
    graph = dialect(graph).grouped(graph)
    sample = {"x": floats(*graph.inputs[0].shape)}
    with Probe(suspect, graph, False) as untouched:
        layers, expected = untouched.unfused(), untouched.run(sample)
    with Probe(suspect, graph, layers) as tapped:
        np.testing.assert_array_equal(tapped.run(sample)[graph.outputs[0]], expected[graph.outputs[0]])
        assert tapped.integer_kernels == untouched.integer_kernels
    return {layer.outputs[0].name for layer in layers}


@pytest.mark.parametrize("many_layers", [1, 1000], ids=["from the same load", "from a second load"])
def test_the_inside_of_a_fused_kernel_is_left_out(suspect, tmp_path, monkeypatch, many_layers):
    monkeypatch.setattr("layertap.backends.real._MANY_LAYERS", many_layers)
    assert unfused_outputs(suspect, save(tmp_path / "m.onnx", DENSE, w=floats(8, 8), c=floats(8))) == {"r", "s", "y"}


def test_a_convolution_in_another_layout_keeps_its_result(suspect, tmp_path):
    path = save(tmp_path / "m.onnx", RESIDUAL, w=floats(16, 16, 1, 1), v=floats(16, 16, 1, 1, seed=1))
    assert {"b", "e", "f", "y"} <= unfused_outputs(suspect, path) - {"a"}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_an_integer_kernel_keeps_its_result(suspect, tmp_path, dtype):
    scales = {"s": np.float32(0.02), "t": np.float32(0.05), "z": np.zeros((), dtype)}
    assert "r" in unfused_outputs(suspect, save(tmp_path / "m.onnx", QUANTIZED, w=integers(dtype, 8, 8), **scales))


def test_a_name_that_holds_other_values_is_left_out(suspect, tmp_path):
    path = save(tmp_path / "m.onnx", TWICE, s=np.float32(0.02), t=np.float32(0.005), z=np.uint8(128))
    assert "q" not in unfused_outputs(suspect, path)


def test_other_runtimes_cannot_tell():
    with (
        lt.Runtime() as runtime,
        Probe(Suspect(runtime, "xnnpack", lt.OptimizerOptions()), chain("TANH"), False) as probe,
    ):
        assert probe.unfused() is None
