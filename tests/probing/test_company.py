"""OpenVINO takes a formula for GELU although a constant is 1% off, and does so in spite of the taps."""

import numpy as np
import pytest

import layertap as lt

OPTIONS = {"backend_options": {"precision": "f32"}}
NEARLY_GELU = """(float[40] x) => (float[40] y) {
    wave = Sin(x)
    cube = Pow(wave, three)
    small = Mul(cube, cubic)
    total = Add(wave, small)
    scaled = Mul(root, total)
    curve = Tanh(scaled)
    lifted = Add(curve, one)
    halved = Mul(lifted, half)
    y = Mul(wave, halved) }"""


@pytest.fixture
def model(tmp_path):
    onnx_models = pytest.importorskip("onnx_models")
    constants = {"three": 3, "cubic": 0.044715, "root": 0.805863, "one": 1, "half": 0.5}
    return onnx_models.save(tmp_path / "m.onnx", NEARLY_GELU, **{key: np.float32(n) for key, n in constants.items()})


def test_the_finding_names_the_layers_that_it_needs(model, backend):
    (finding,) = lt.check(model, backend("openvino"), **OPTIONS).findings
    assert finding.layers == [8] and "only after layers 1-7" in finding.pattern


def test_fix_keeps_them_apart(model, backend, tmp_path):
    result = lt.fix(model, None, None, tmp_path / "out.onnx", backend("openvino"), **OPTIONS)
    assert (result.verdict, result.faults_before, result.faults_after) == ("fixed", 1, 0)
