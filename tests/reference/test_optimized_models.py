"""What ONNX Runtime's optimizer writes into a saved model is judged, all of it."""

import numpy as np
import pytest

import layertap as lt
from layertap.reference import knows

from onnx_models import floats, save

ort = pytest.importorskip("onnxruntime")

MODEL = """(float[1, 12, 12, 12] x, float[1, 36, 5, 5] other)
=> (float[1, 5] y, float[1, ?, ?, ?] z, float[1, ?, ?, ?] t) {
    a = Conv<pads=[1, 1, 1, 1]>(x, first, bias)
    b = Relu(a)
    c = Conv<group=32, pads=[1, 1, 1, 1]>(b, depthwise)
    d = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(c)
    e = Conv<pads=[1, 1, 1, 1]>(d, full, bias)
    f = Add(e, d)
    g = Resize<mode="linear">(f, , twice)
    h = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(g)
    i = Conv<group=2>(h, grouped)
    j = GlobalAveragePool(i)
    k = Flatten(j)
    l = Gemm(k, dense)
    y = Elu(l)
    m = Conv(other, uneven)
    z = Transpose<perm=[0, 2, 3, 1]>(m)
    n = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(i, , twice)
    t = GlobalMaxPool(n)
}"""
SHAPES = {
    "first": (32, 12, 3, 3),
    "bias": (32,),
    "depthwise": (32, 1, 3, 3),
    "full": (32, 32, 3, 3),
    "grouped": (32, 16, 1, 1),
    "dense": (32, 5),
    "uneven": (20, 36, 2, 2),
}


def test_a_fully_optimized_network_is_judged_exactly(tmp_path):
    weights = {name: floats(*shape) / 4 for name, shape in SHAPES.items()}
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimized.onnx"), 3
    ort.InferenceSession(save(tmp_path / "model.onnx", MODEL, twice=np.float32([1, 1, 2, 2]), **weights), options)
    graph = lt.load(tmp_path / "optimized.onnx")
    assert all(map(knows, graph.operations))
    result = lt.check(graph, "onnxruntime")
    assert (result.verdict, {layer.status for layer in result.layers}) == ("ok", {"ok"})
    assert max(layer.drift for layer in result.layers) < 1e-4


def test_outputs_that_a_kernel_leaves_unwritten_leave_the_layer_judged(tmp_path):
    text = """(float[2, 3, 8] x) => (float[2, 3, 8] y) {
        normal, mean, inverse, sum = com.microsoft.SkipLayerNormalization(x, x, scale)
        y = Add(normal, sum)
    }"""
    result = lt.check(save(tmp_path / "model.onnx", text, scale=floats(8)), "onnxruntime", floats(2, 3, 8))
    assert result.verdict == "ok"
