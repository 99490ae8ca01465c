"""The wider kinds of mistake, each made with plain NumPy, at other sizes than any recorded fault has."""

import tracemalloc

import numpy as np
import pytest
from convolution import Conv

import layertap as lt
from layertap.causes import fit
from layertap.reference import Evaluator


def finding(folder, model, **values):
    np.savez(folder / "dump.npz", **values)
    (found,) = lt.check(model, observed=folder / "dump.npz").findings
    return found


def one_layer(operator, x, *constants, **options):
    build = lt.Builder()
    build.output(build.layer(operator, build.input("x", x.shape, x.dtype.name), *constants, name="y", **options))
    return build.graph()


def with_its_memory(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def only(cells, wrong, right):
    right[cells] = wrong[cells]
    return right


OF_A_CONVOLUTION = {
    "gives 0, only in its last row": lambda c: only(np.s_[:, -1], c.steps() * 0 - 20, c.steps()),
    "writes its output shifted: 2 rows late": lambda c: np.roll(c.steps(), 2, 1),
    "writes its output shifted: 1 row early and 1 column late": lambda c: np.roll(c.steps(), (-1, 1), (1, 2)),
    "multiplies its result by 0.5, as a shift that is off by 1 would": lambda c: c.steps(sums=lambda sums: sums / 2),
    "multiplies its result by 0.83": lambda c: c.steps(sums=lambda sums: sums * 0.83),
    "skips the bias, only in its last row": lambda c: only(
        np.s_[:, -1], c.steps(sums=lambda sums: sums - c.bias), c.steps()
    ),
    "ignores the input's zero point, only in its last block of 16 channels": lambda c: only(
        np.s_[..., 16:], c.steps(zero=0, fill=0), c.steps()
    ),
}


@pytest.mark.parametrize("cause", OF_A_CONVOLUTION)
def test_of_a_convolution(tmp_path, cause):
    conv = Conv()
    found = conv.finding(tmp_path, OF_A_CONVOLUTION[cause](conv))
    assert cause in found.cause


def test_two_mistakes_at_once(tmp_path):
    conv = Conv()
    cause = conv.finding(tmp_path, conv.steps(pads=(1, 0), sums=lambda sums: sums - conv.bias)).cause
    assert set(cause.split(", and ")) == {"pads on the other side", "skips the bias"}


def test_products_that_saturate_in_pairs(tmp_path):
    generator, build = np.random.default_rng(0), lt.Builder()
    x, w = (generator.integers(-127, 128, shape).astype(np.int8) for shape in ((6, 30), (11, 30)))
    data = build.input("x", x.shape, "int8", lt.Quantization(0.1, -128))
    weights = build.constant(w, quantization=lt.Quantization(0.01))
    build.output(build.layer("FULLY_CONNECTED", data, weights, name="y", quantization=lt.Quantization(2.0)))
    pairs = ((x[:, None].astype(int) + 128) * w).reshape(6, 11, 15, 2).sum(-1)
    y = np.rint(np.clip(pairs, -32768, 32767).sum(-1) * 0.001 / 2).clip(-128, 127).astype(np.int8)
    assert "each pair of products in 16 bits" in finding(tmp_path, build.graph(), x=x, y=y).cause


def test_integers_that_pass_through_a_float(tmp_path):
    x = np.random.default_rng(0).integers(2**25, 2**29, 20).astype(np.int32)
    found = finding(tmp_path, one_layer("NEG", x), x=x, y=-x.astype(np.float32).astype(np.int32))
    assert found.cause == "passes its integers through float32"


def test_a_depth_multiplier_in_the_other_order(tmp_path):
    x, w = (np.random.default_rng(0).normal(size=shape).astype("f") for shape in ((1, 3, 3, 5), (1, 1, 1, 15)))
    model = one_layer("DEPTHWISE_CONV_2D", x, w, np.zeros(15, "f"), depth_multiplier=3)
    assert "channels in turn" in finding(tmp_path, model, x=x, y=np.tile(x, 3) * w).cause


def test_an_unstable_formula(tmp_path):
    x = np.random.default_rng(0).uniform(60, 100, (5, 7)).astype(np.float32)
    with np.errstate(all="ignore"):
        y = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    assert "without taking off the largest" in finding(tmp_path, one_layer("SOFTMAX", x, beta=1.0), x=x, y=y).cause


@pytest.mark.parametrize("epsilon", [0.001, 0.037])
def test_an_epsilon_is_solved_for(tmp_path, epsilon):
    onnx_models = pytest.importorskip("onnx_models")
    x, gain = onnx_models.floats(3, 24) / 4, onnx_models.floats(24)
    text = "(float[3,24] x) => (float[3,24] y) { y = LayerNormalization(x, gain) }"
    y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + np.float32(epsilon)) * gain
    found = finding(tmp_path, onnx_models.save(tmp_path / "m.onnx", text, gain=gain), x=x, y=y)
    assert found.cause == f"uses epsilon={epsilon} instead of 1e-05"


def test_a_causal_mask_in_the_other_corner(tmp_path):
    onnx_models = pytest.importorskip("onnx_models")
    q, k, v = (onnx_models.floats(1, 2, length, 4, seed=seed) for seed, length in enumerate((3, 7, 7)))
    text = """(float[1,2,3,4] q, float[1,2,7,4] k, float[1,2,7,4] v) => (float[1,2,3,4] y) {
        y = Attention <is_causal = 1> (q, k, v) }"""
    powers = np.exp(q @ k.swapaxes(-1, -2) / 2) * np.tri(3, 7, 4, np.float32)
    y = powers / powers.sum(-1, keepdims=True) @ v
    found = finding(tmp_path, onnx_models.save(tmp_path / "m.onnx", text, 23), q=q, k=k, v=v, y=y)
    assert found.cause == "aligns its causal mask to the bottom right"


def test_a_wrong_first_row_of_a_smooth_picture_is_no_shift(tmp_path):
    x = np.add.outer(np.arange(12), np.arange(12) * 5).astype(np.float32).reshape(1, 12, 12, 1)
    y = -x
    y[:, 0] += np.random.default_rng(0).uniform(1, 9, y[:, 0].shape)
    assert finding(tmp_path, one_layer("NEG", x), x=x, y=y).cause is None


def uniform(*shape):
    return np.random.default_rng(len(shape)).uniform(-2, 2, shape).astype(np.float32)


def test_a_grouped_convolution_that_reads_its_input_as_shallow(tmp_path):
    x, w = uniform(1, 3, 5, 6), uniform(4, 1, 1, 3)
    y = x.ravel()[:45].reshape(1, 3, 5, 3) @ w[:, 0, 0].T
    model = one_layer("CONV_2D", x, w, np.zeros(4, np.float32))
    assert finding(tmp_path, model, x=x, y=y).cause.startswith("ignores its groups")


def test_a_vector_of_filters_that_shares_a_group(tmp_path):
    x, w = uniform(1, 3, 5, 2), uniform(12, 1, 1, 1)
    y = x[..., [0] * 8 + [1] * 4] * w.ravel()
    model = one_layer("CONV_2D", x, w, np.zeros(12, np.float32))
    assert finding(tmp_path, model, x=x, y=y).cause.startswith("gives each 4 filters in a row the group of the first")


def test_depthwise_weights_with_the_multiplier_outermost(tmp_path):
    x, w = uniform(1, 3, 5, 5), uniform(1, 1, 1, 10)
    y = np.repeat(x, 2, -1) * w.reshape(2, 5).T.ravel()
    model = one_layer("DEPTHWISE_CONV_2D", x, w, np.zeros(10, np.float32), depth_multiplier=2)
    assert "depth multiplier in the other order" in finding(tmp_path, model, x=x, y=y).cause


def test_a_softmax_along_another_axis(tmp_path):
    x = uniform(2, 5, 3)
    model, y = one_layer("SOFTMAX", x, beta=1.0), np.exp(x) / np.exp(x).sum(1, keepdims=True)
    assert finding(tmp_path, model, x=x, y=y).cause == "works along axis 1 instead of the last"
    assert "every share is 1" in finding(tmp_path, model, x=x, y=np.ones_like(x)).cause


def test_a_result_that_overflows_float16(tmp_path):
    x = uniform(40) * 200
    y = np.where(x * x > 65504, np.inf, x * x).astype(np.float32)
    assert finding(tmp_path, one_layer("SQUARE", x), x=x, y=y).cause == "holds its result in float16, which overflows"


def test_a_kernel_that_stops_early(tmp_path):
    x = uniform(3, 5, 7)
    y = -x
    y.flat[40:] = 0
    assert finding(tmp_path, one_layer("NEG", x), x=x, y=y).cause.startswith("stops early")


def test_a_few_scattered_zeros_tell_that_padding_counts_in_a_maximum(tmp_path):
    x = np.abs(uniform(1, 8, 8, 1))
    x[0, :5, -1] *= -1
    y = np.maximum(x, np.pad(x[:, :, 1:], [(0, 0), (0, 0), (0, 1), (0, 0)]))
    model = one_layer("MAX_POOL_2D", x, filter_height=1, filter_width=2, stride_h=1, stride_w=1, padding="SAME")
    assert finding(tmp_path, model, x=x, y=y).cause.startswith("lets the padding count as 0 in its maximum")


def test_a_resize_by_the_ratio_of_its_sizes(tmp_path):
    from onnx_models import save

    text = '(float[1,9] x) => (float[1,6] y) { y = Resize <mode = "linear"> (x, , s) }'
    model, x = save(tmp_path / "m.onnx", text, s=np.float32([1, 0.7])), uniform(1, 9)
    y = np.interp((np.arange(6) + 0.5) * 1.5 - 0.5, np.arange(9), x[0]).astype(np.float32)
    assert "ratio of the sizes" in finding(tmp_path, model, x=x, y=y[None]).cause


def test_a_smaller_result_at_the_start_of_the_output(tmp_path):
    from onnx_models import save

    text = "(float[3,4] x) => (float[3,4] y) { y = ReduceSum <noop_with_empty_axes = 1> (x) }"
    x, y = uniform(3, 4), np.full((3, 4), 7.5, np.float32)
    y[0, 0] = x.sum()
    cause = finding(tmp_path, save(tmp_path / "m.onnx", text), x=x, y=y).cause
    assert cause == "ignores noop_with_empty_axes=1, and fills only the start of its output"


def test_a_sum_of_integers_in_a_float_in_any_order(tmp_path):
    x = np.random.default_rng(0).integers(2**56, 2**57, (9, 20))
    y = sum(x.T[::-1] * 1.0).astype(np.int64)
    model = one_layer("SUM", x, np.int32([1]))
    found = finding(tmp_path, model, x=x, y=y)
    assert (found.cause, found.pattern) == ("passes its integers through float64", None)
    assert finding(tmp_path, model, x=x, y=y + 1).cause is None
    assert finding(tmp_path, model, x=x, y=y + 2**20).cause is None


def test_an_exponent_that_is_taken_for_the_usual_one(tmp_path):
    x = np.abs(uniform(30))
    found = finding(tmp_path, one_layer("POW", x, np.float32(4)), x=x, y=x * x)
    assert found.cause == "uses the exponent 2 instead of 4"


def test_a_result_that_wraps_at_16_bits_before_it_is_clamped(tmp_path):
    x, build = np.arange(-128, 128).astype(np.int8), lt.Builder()
    data = build.input("x", x.shape, "int8", lt.Quantization(0.7))
    build.output(build.layer("ADD", data, data, name="y", quantization=lt.Quantization(0.002)))
    y = (x.astype(int) * 700).astype(np.int16).clip(-128, 127).astype(np.int8)
    assert "wrap around at 16 bits before it is clamped" in finding(tmp_path, build.graph(), x=x, y=y).cause


def test_a_mistake_that_would_make_a_huge_output_is_not_computed(tmp_path):
    """With its aspect ratio kept, this resize would have 80 million elements."""
    save = pytest.importorskip("onnx_models").save
    text = '(float[1,1,1,1] x) => (float[1,1,1,95] y) { y = Resize <mode = "linear"> (x, , , sizes) }'
    model = save(tmp_path / "m.onnx", text, 19, sizes=np.int64([1, 1, 1, 95]))
    found, peak = with_its_memory(lambda: finding(tmp_path, model, x=uniform(1, 1, 1, 1), y=uniform(1, 1, 1, 95) + 5))
    assert found.cause is None and peak < 100e6


def test_a_vast_output_gets_its_cause_and_is_weighed_without_a_copy(tmp_path):
    x, y = uniform(1, 1, 40), np.zeros((400, 400, 40), np.float32)
    y[0, 0] = -x
    model = one_layer("NEG", x)
    assert "makes its output too large" in finding(tmp_path, model, x=x, y=y).cause
    (expected,) = Evaluator().expect(model.operations[0], {model.inputs[0]: x})
    bits, peak = with_its_memory(lambda: fit._bits(expected, y, None, 0))
    assert bits > 1000 and peak < y.nbytes / 2


def test_a_window_of_one_channel_that_lacks_its_last(tmp_path):
    x = uniform(1, 3, 3, 5)
    model = one_layer("LOCAL_RESPONSE_NORMALIZATION", x, radius=0, bias=4.0, alpha=0.5, beta=0.5)
    assert "leaves the last channel out of its window" in finding(tmp_path, model, x=x, y=x / 2).cause
