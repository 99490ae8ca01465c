"""On a large convolution, mistakes are ruled out on the first rows. The right one never is."""

import numpy as np
import pytest
from convolution import Conv

import layertap as lt
from layertap.causes.preview import Preview
from layertap.generators.choices import seeded
from layertap.generators.tflite import Maker as TFLiteMaker
from layertap.reference import Evaluator

from helpers import run


def in_the_last_row(wrong, right):
    right[:, -1] = wrong[:, -1]
    return right


def without_bias(conv, **more):
    return conv.steps(sums=lambda sums: sums - conv.bias, **more)


@pytest.mark.parametrize(
    ("size", "cause", "mistake"),
    [
        (168, "pads on the other side", lambda c: c.steps(pads=(1, 0))),
        (168, "skips the bias", without_bias),
        (169, "skips the bias", lambda c: without_bias(c, pads=(1, 1))),
        (168, "multiplies its result by 0.83", lambda c: c.steps(sums=lambda sums: sums * 0.83)),
        (168, "skips the bias, only in its last row", lambda c: in_the_last_row(without_bias(c), c.steps())),
    ],
)
def test_a_large_layer_gets_the_cause_that_a_small_one_does(tmp_path, size, cause, mistake):
    conv = Conv(size)
    assert conv.finding(tmp_path, mistake(conv)).cause == cause


@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("ignores dilations", 'auto_pad = "SAME_UPPER", strides = [2, 1]'),
        ("pads on the other side", "pads = [2, 2, 1, 2], strides = [2, 1], dilations = [2, 2]"),
    ],
)
def test_in_onnx(tmp_path, cause, options):
    onnx_models = pytest.importorskip("onnx_models")
    x, weights = onnx_models.floats(1, 3, 180, 100), onnx_models.floats(16, 3, 3, 3)

    def model(options):
        text = f"(float[1,3,180,100] x) => (float[1,16,90,100] y) {{ y = Conv <{options}> (x, w) }}"
        return onnx_models.save(tmp_path / "m.onnx", text, w=weights)

    np.savez(tmp_path / "dump.npz", x=x, **run(lt.load(model(options)), "reference", {"x": x}))
    right = model('auto_pad = "SAME_UPPER", strides = [2, 1], dilations = [2, 2]')
    (finding,) = lt.check(right, observed=tmp_path / "dump.npz").findings
    assert cause in finding.cause


def convolutions():
    pytest.importorskip("onnx")
    from layertap.generators.onnx import Maker

    for seed in range(160):
        made = Maker("Conv", seeded(seed), "float32")
        yield made.model.case(made.outputs).graph.operations[-1], 2
        for operator in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            yield TFLiteMaker(operator, seeded(seed), "float32").subject, 1


def test_the_first_rows_are_those_of_the_whole_layer_in_every_geometry():
    random, compared = np.random.default_rng(0), 0
    for layer, axis in convolutions():
        shapes = [list(each.shape) for each in layer.operands]
        shapes[0][axis] = random.integers(90, 100)
        operands = [random.normal(size=shape) for shape in shapes]

        def compute(layer, operands):
            return Evaluator().expect(layer, {each: np.zeros(()) for each in layer.operands}, None, operands)[0]

        seen = compute(layer, operands).value
        if preview := Preview.of(layer, seen, seen + 1e-6, np.ones(seen.shape, bool)):
            compared += 1
            assert not preview.rules_out(layer, operands, compute)
            assert preview.rules_out(layer, [operands[0], -operands[1], *operands[2:]], compute)
    assert compared > 50
