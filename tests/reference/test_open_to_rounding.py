"""Where the standard itself leaves room, a runtime that uses it is right, and one that goes beyond is not."""

import numpy as np
import pytest

import layertap as lt

from helpers import run


@pytest.fixture
def verdict(tmp_path):
    onnx_models = pytest.importorskip("onnx_models")

    def judge(text, x, y, **constants):
        np.savez(tmp_path / "dump.npz", x=x, y=y)
        model = onnx_models.save(tmp_path / "m.onnx", text, 20, **constants)
        return lt.check(model, observed=tmp_path / "dump.npz").verdict

    return judge


def test_gelu_in_float64_may_have_the_standards_float32_constants(verdict):
    text, x = '(double[50] x) => (double[50] y) { y = Gelu <approximate = "tanh"> (x) }', np.linspace(-3, 3, 50)

    def gelu(cubic):
        return x / 2 * (1 + np.tanh(np.sqrt(float(np.float32(2 / np.pi))) * (x + cubic * x**3)))

    assert [verdict(text, x, gelu(each)) for each in (float(np.float32(0.044715)), 0.0447)] == ["ok", "fault"]


def test_a_position_that_is_whole_only_on_paper_may_fall_on_either_side(verdict):
    text = """(float[31] x) => (float[46] y) {
        y = Resize <coordinate_transformation_mode = "half_pixel_symmetric", nearest_mode = "floor"> (x, , scales) }"""
    x, at = np.arange(31, dtype="f") ** 2, np.arange(46) / 1.5
    results = (x[np.floor(at + nudge).astype(int).clip(0, 30)] for nudge in (1e-6, -1e-6, 0.5))
    assert [verdict(text, x, y, scales=np.float32([1.5])) for y in results] == ["ok", "ok", "fault"]


def test_a_tie_that_is_exact_must_follow_its_rule(verdict):
    text, x = "(float[40] x) => (float[20] y) { y = Resize(x, , scales) }", np.arange(40, dtype="f") ** 2
    assert [verdict(text, x, x[first::2], scales=np.float32([0.5])) for first in (0, 1)] == ["ok", "fault"]


def test_a_kernel_may_divide_once_and_step_by_that(verdict):
    text = """(float[27] x) => (float[23] y) {
        y = Resize <coordinate_transformation_mode = "align_corners", nearest_mode = "floor"> (x, , , sizes) }"""
    x, cells = np.arange(27, dtype="f") ** 2, np.arange(23, dtype="f")
    exact, stepped = np.arange(23) * 26 // 22, (cells * np.float32(26 / 22)).astype(int)
    assert (exact != stepped).any()
    results = (x[each] for each in (exact, stepped, np.rint(cells * 26 / 22).astype(int)))
    assert [verdict(text, x, y, sizes=np.int64([23])) for y in results] == ["ok", "ok", "fault"]


def test_a_dynamic_product_may_leave_its_data_unquantized(verdict):
    text = "(float[3,40] x) => (float[3,12] y) { y = com.microsoft.DynamicQuantizeMatMul(x, w, scale) }"
    random = np.random.default_rng(0)
    x, w = random.normal(size=(3, 40)).astype("f"), random.integers(-127, 128, (40, 12)).astype(np.int8)
    results = (each @ w * np.float32(0.01) for each in (x, np.rint(x * 8) / 8))
    assert [verdict(text, x, y, w=w, scale=np.float32(0.01)) for y in results] == ["ok", "fault"]


def test_a_dynamic_lstm_may_leave_its_data_unquantized(verdict, tmp_path):
    onnx_models = pytest.importorskip("onnx_models")
    head, x = "(float[5,1,6] x) => (float[5,1,1,4] y)", onnx_models.floats(5, 1, 6)
    w, r = onnx_models.integers(np.int8, 1, 6, 16), onnx_models.integers(np.int8, 1, 4, 16)
    plain = f"{head} {{ y = LSTM <hidden_size = 4> (x, w, r) }}"
    dynamic = f"{head} {{ y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 4> (x, w, r, , , , , , s, z, s, z) }}"
    verdicts = []
    for scale in np.float32([0.01, 0.0101]):
        model = onnx_models.save(tmp_path / "plain.onnx", plain, w=w.swapaxes(1, 2) * scale, r=r.swapaxes(1, 2) * scale)
        y = run(lt.load(model), "reference", {"x": x})["y"]
        verdicts.append(verdict(dynamic, x, y, w=w, r=r, s=np.float32([0.01]), z=np.int8([0])))
    assert verdicts == ["ok", "fault"]


def test_a_product_of_integers_with_a_float_result_may_be_added_up_in_either(verdict):
    text = "(uint8[50,40] x) => (float[50,12] y) { y = com.microsoft.MatMulIntegerToFloat(x, w, a, b) }"
    x, w = np.random.default_rng(0).integers(0, 256, (50, 40)), np.random.default_rng(1).integers(-127, 128, (40, 12))
    # The first sum is 0, which the same sum of real values misses by a little.
    x[0], w[:, 0] = np.repeat([7, 21], 20), np.repeat([-3, 1], 20) * 11
    a, b = np.float32(0.013), np.float32(0.007)
    as_integers, as_floats = (x @ w).astype("f") * (a * b), (x.astype("f") * a) @ (w.astype("f") * b)
    verdicts = [
        verdict(text, x.astype(np.uint8), y, w=w.astype(np.int8), a=a, b=b)
        for y in (as_integers, as_floats, as_integers * np.float32(1.001))
    ]
    assert verdicts == ["ok", "ok", "fault"]


def test_a_ratio_that_float32_cannot_hold_may_carry_the_middle_to_the_cell_before(verdict):
    text = """(float[3] x) => (float[1] y) {
        y = Resize <coordinate_transformation_mode = "half_pixel_symmetric", nearest_mode = "floor"> (x, , , sizes) }"""
    x = np.float32([2, 3, 5])
    assert [verdict(text, x, x[[at]], sizes=np.int64([1])) for at in range(3)] == ["ok", "ok", "fault"]


def test_a_dynamic_range_channel_that_is_nearly_all_bias_may_be_rounded_to_float16(tmp_path):
    generator, build = np.random.default_rng(0), lt.Builder()
    x, w = generator.uniform(-4, 4, (40, 16)).astype("f"), generator.integers(-127, 128, (6, 16)).astype(np.int8)
    scales, bias = np.float32([1e-7, *[0.004] * 5]), np.full(6, 0.8983, "f")
    weights = build.constant(w, quantization=lt.Quantization(scales, axis=0))
    build.output(build.layer("FULLY_CONNECTED", build.input("x", x.shape), weights, bias, name="y"))
    steps = np.abs(x).max(1, keepdims=True) / 127

    def verdict(factors):
        y = (np.rint(x / steps) * steps @ w.T * scales + bias) * factors
        np.savez(tmp_path / "dump.npz", x=x, y=y.astype(np.float16).astype("f"))
        return lt.check(build.graph(), observed=tmp_path / "dump.npz").verdict

    assert [verdict(factors) for factors in (1, [1.02, 1, 1, 1, 1, 1], 1.05)] == ["ok", "fault", "fault"]
