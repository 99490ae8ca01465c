"""What differs without taps is a finding only if the model's definition forbids it."""

import numpy as np
import pytest

import layertap as lt
from layertap.report.terminal.check import render

from helpers import blamed, corpus

onnx_models = pytest.importorskip("onnx_models")


@pytest.mark.parametrize("size", [64, 50_000])
@pytest.mark.parametrize(("first", "second"), [(0.25, 0.02), (0.03, 0.1)])
def test_a_pair_that_is_merged_away_is_named(tmp_path, backend, size, first, second):
    text = f"""(float[{size}] x) => (float[{size}] y) {{ a = Sin(x)  b = Mul(a, gain)
        q = QuantizeLinear(b, s, z)  d = DequantizeLinear(q, s, z)
        r = QuantizeLinear(d, t, z)  e = DequantizeLinear(r, t, z)  y = Neg(e) }}"""
    constants = {"s": np.float32(first), "t": np.float32(second), "z": np.uint8(128), "gain": np.float32(2)}
    path = onnx_models.save(tmp_path / "m.onnx", text, **constants)
    result = lt.check(path, backend("onnxruntime"))
    assert [finding.kind for finding in result.findings] == ["fusion"], render(result)
    assert {"q", "r"} & set(result.findings[0].tensors) and "merges away" in result.findings[0].cause
    unmerged = {"session.disable_double_qdq_remover": "1"}
    assert lt.check(path, backend("onnxruntime"), backend_options=unmerged).verdict == "ok"


@pytest.mark.parametrize("seed", range(4))
def test_a_tie_before_a_quantization_is_rounding(tmp_path, backend, seed):
    """Folding the norm into the convolution moves the last bits, and so a few values to another step."""
    text = """(float[1,8,64,64] x) => (float[1,8,64,64] y) {
        c = Conv<pads=[1,1,1,1]>(x, w)  n = BatchNormalization(c, g, b, b, g)
        q = QuantizeLinear(n, s, z)  d = DequantizeLinear(q, s, z)  y = Sin(d) }"""
    random = np.random.default_rng(seed)
    constants = {"w": random.normal(0, 0.2, (8, 8, 3, 3)), "g": random.uniform(1, 2, 8), "b": random.normal(size=8)}
    constants = {name: values.astype(np.float32) for name, values in constants.items()}
    path = onnx_models.save(tmp_path / "m.onnx", text, 21, s=np.float32(2e-4), z=np.int16(0), **constants)
    result = lt.check(path, backend("onnxruntime"), seed=seed)
    assert (result.verdict, result.untouched) == ("ok", "rounding"), render(result)


def test_float32_between_untapped_float16_layers_is_no_finding(shared, backend):
    case = shared / "cases/conversion/onnxruntime-float16-throughout"
    result = lt.check(case / "converted.onnx", backend("onnxruntime"), case / "inputs.npz")
    assert result.verdict == "ok", render(result)


@pytest.mark.parametrize("model", ["anomaly_float", "mobilenet_v1_025_float", "vww_float"])
def test_openvino_in_bfloat16_leaves_no_healthy_model_incomplete(shared, backend, model):
    path, feeds = corpus(shared, model)
    result = lt.check(path, backend("openvino"), feeds, backend_options={"precision": "bf16"})
    assert result.verdict == "ok", render(result)


def test_a_large_model_is_searched_in_one_run_where_the_runtime_names_its_kernels(shared, backend, monkeypatch):
    monkeypatch.setattr("layertap.judging.observation._LARGE", 0)
    healthy, told = shared / "cases/verdict/resize-transpose-one-ulp", []
    result = lt.check(healthy / "model.onnx", backend("onnxruntime"), healthy / "inputs.npz", progress=told.append)
    assert (result.verdict, [words for words in told if "fusion" in words]) == (
        "ok",
        ["Looking for faults of fusion, run 1"],
    )
    faulty = shared / "faults/ort-transpose-matvec-fusion"
    result = lt.check(faulty / "model.onnx", backend("onnxruntime"), faulty / "inputs.npz")
    assert [(kind, len(layers)) for kind, layers in blamed(result)] == [("fusion", 2)]
