"""Outputs that are maps, sequences or text."""

import numpy as np
import pytest

import layertap as lt

from helpers import run
from onnx_models import onnx, save

CLASSIFIER = """<ir_version: 9, opset_import: ["": 17, "ai.onnx.ml": 2]>
classifier (float[1,3] x) => (seq(map(int64,float)) scores, int64[1] label, string[1] word) {
    a = Tanh(x)  p = Softmax(a)  label = ArgMax<axis = 1, keepdims = 0>(p)
    word = ai.onnx.ml.LabelEncoder<keys_int64s = [0, 1, 2], values_strings = ["a", "b", "c"]>(label)
    scores = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1, 2]>(p) }"""
SEQUENCE = (
    "(float[1,3] x) => (seq(float[1,3]) s, float[1,3] y) { a = Relu(x)  y = Tanh(a)  s = SequenceConstruct(a, y) }"
)
X = np.float32([[0.1, 0.9, -0.5]])


@pytest.fixture
def classifier(tmp_path):
    onnx.save(onnx.parser.parse_model(CLASSIFIER), tmp_path / "classifier.onnx")
    return tmp_path / "classifier.onnx"


@pytest.fixture
def sequence(tmp_path):
    return save(tmp_path / "sequence.onnx", SEQUENCE)


def test_they_come_back_empty_and_the_tensors_keep_their_places(backend, classifier, sequence):
    outputs = run(lt.load(classifier), backend("onnxruntime"), {"x": X})
    outputs |= run(lt.load(sequence), backend("onnxruntime"), {"x": X})
    assert [name for name, values in outputs.items() if values.dtype == object and not values.size] == [
        "scores",
        "word",
        "s",
    ]
    assert outputs["label"].tolist() == [1]
    np.testing.assert_allclose(outputs["y"], np.tanh(X.clip(0)), atol=1e-6)


def test_run_leaves_them_out_of_its_dump_folder(cli, backend, classifier, tmp_path):
    backend("onnxruntime")
    assert "label -> int64" in cli("run", classifier, "--dump-dir", "dumps", status=0).stdout
    assert len(list(tmp_path.glob("dumps/*Output*"))) == 1


def test_every_tensor_layer_of_a_classifier_is_judged(backend, classifier):
    result = lt.check(classifier, backend("onnxruntime"), X)
    assert (result.failure, result.findings) == (None, [])
    assert [layer.status for layer in result.layers[:3]] == ["ok"] * 3


def test_every_tensor_layer_before_a_sequence_is_judged(backend, sequence):
    result = lt.check(sequence, backend("onnxruntime"), X)
    assert (result.failure, result.findings) == (None, [])
    assert [layer.status for layer in result.layers[:2]] == ["ok"] * 2
