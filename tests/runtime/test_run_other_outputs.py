"""`run` of a model with an output that is no tensor."""

import numpy as np

from onnx_models import save

TEXT = "(float[1,3] x) => (seq(float[1,3]) s, float[1,3] y) { a = Relu(x)  y = Tanh(a)  s = SequenceConstruct(a, y) }"


def test_it_is_left_out_of_the_dump(cli, backend, tmp_path):
    backend("onnxruntime")
    cli("run", save(tmp_path / "m.onnx", TEXT), "--all-layers", "-d", tmp_path / "x.npz", status=0)
    with np.load(tmp_path / "x.npz") as dump:
        assert {"a", "y"} <= set(dump) and "s" not in dump
