"""A damaged model gets a message, and a bug in a reader keeps its traceback."""

import pytest

import layertap as lt

from helpers import chain
from onnx_models import floats, integers, onnx, save

QUANTIZE = "(float[4] x) => (int8[4] y) { y = QuantizeLinear(x, s, z) }"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda graph: setattr(graph.initializer[0], "data_type", 99), "unknown type 99"),
        (lambda graph: graph.node[0].ClearField("output"), "damaged ONNX model"),
        (lambda graph: graph.node.add(op_type="Constant", output=["c"]), "one attribute and an output"),
        (lambda graph: graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(integers("int8", 3), "z")), "size"),
    ],
)
def test_a_damaged_onnx_model_gets_its_cause(tmp_path, damage, cause):
    path = save(tmp_path / "m.onnx", QUANTIZE, s=floats(1), z=integers("int8", 1))
    model = onnx.load(path)
    damage(model.graph)
    onnx.save(model, path)
    with pytest.raises(lt.InputError, match=cause):
        lt.load(path)


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_a_bug_in_a_reader_is_not_blamed_on_the_file(tmp_path, monkeypatch, format):
    lt.save(chain("ABS"), tmp_path / "m.tflite")
    save(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Abs(x) }")
    monkeypatch.setattr(f"layertap.models.{format}.reader.output_layer", lambda tensor: [][0])
    with pytest.raises(IndexError):
        lt.load(tmp_path / f"m.{format}")
