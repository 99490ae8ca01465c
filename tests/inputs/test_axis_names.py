"""A shape given for one input settles the axes of the same name in the others."""

import layertap as lt
from layertap.inputs import with_shapes

from onnx_models import save

MODEL = """(float[batch, seq] a, float[seq, batch, other] b, float[seq] c) => (float[batch, seq] y) {
    y = Add(a, c)
}"""


def described(tmp_path, **shapes):
    graph = with_shapes(lt.load(save(tmp_path / "model.onnx", MODEL)), shapes)
    return [tensor.describe().removeprefix("float32 ") for tensor in graph.inputs]


def test_equally_named_axes_get_the_same_size(tmp_path):
    assert described(tmp_path, a=(2, 5)) == ["[2, 5]", "[5, 2, ?]", "[5]"]


def test_a_name_with_two_sizes_settles_nothing(tmp_path):
    assert described(tmp_path, a=(2, 5), c=(1,)) == ["[2, 5]", "[?, 2, ?]", "[1]"]
