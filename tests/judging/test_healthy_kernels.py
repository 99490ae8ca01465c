"""Kernels that round in a way of their own, written out as real runtimes have them, each beside a fault."""

import numpy as np
import pytest

import layertap as lt

from arithmetics import F16, F32, summed_in_float16
from helpers import blamed, dumped


def onnx_file(folder, text, **constants):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13, "com.microsoft": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in constants.items())
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize("activation", ["Tanh", "Sigmoid"])
def test_float16_sums_are_recognised_behind_an_activation_that_mostly_saturates(tmp_path, activation):
    random = np.random.default_rng(0)
    rows, weights = random.uniform(-4, 4, (100, 600)).astype(F16), random.normal(0, 0.5, (30, 600)).astype(F16)
    node = f'y = com.microsoft.FusedConv<activation="{activation}">(x, w)'
    text = f"g (float16[100,600,1,1] x) => (float16[100,30,1,1] y) {{{node}}}"
    model = onnx_file(tmp_path, text, w=weights[..., None, None])

    def checked(sums):
        y = np.tanh(sums) if activation == "Tanh" else (1 + np.tanh(sums / 2)) / 2
        return dumped(tmp_path, model, x=rows[..., None, None], y=y.astype(F16)[..., None, None])

    healthy = checked(summed_in_float16(rows, weights, np.zeros(30)))
    assert not healthy.findings and healthy.layers[0].arithmetic == "float16 sums"
    # As large as that noise, but in two channels only.
    off = rows.astype(F32) @ weights.astype(F32).T + 0.2 * (np.arange(30) < 2)
    assert blamed(checked(off)) == [("kernel", [0])]


def test_erf_by_its_usual_formula_in_float16_is_no_fault(tmp_path):
    x = np.linspace(0, 4, 4001).astype(F16)
    # A GPU's reciprocal may be one place off.
    t, total = np.nextafter(1 / (1 + F16(0.3275911) * x), F16(2)), F16(0)
    for coefficient in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
        total = (total + F16(coefficient)) * t
    y = 1 - total * np.exp(-x * x)
    model = onnx_file(tmp_path, "g (float16[4001] x) => (float16[4001] y) {y = Erf(x)}")
    assert dumped(tmp_path, model, x=x, y=y).verdict == "ok"
    assert blamed(dumped(tmp_path, model, x=x, y=np.tanh(x))) == [("kernel", [0])]


def test_cubic_weights_in_float32_are_no_fault_where_little_of_the_window_is_inside(tmp_path):
    x = np.random.default_rng(0).uniform(-4, 4, (1, 1, 50, 2)).astype(F32)
    options = 'mode="cubic", exclude_outside=1, coordinate_transformation_mode="asymmetric"'
    text = f'g (float[1,1,50,2] x) => (float[1,1,50,26] y) {{y = Resize<{options}>(x, "", scales)}}'
    model = onnx_file(tmp_path, text, scales=np.array([1, 1, 1, 13], F32))

    def resized(a):
        d = np.abs(np.arange(2, dtype=F32)[:, None] - np.arange(26, dtype=F32) / 13)
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a)
        return x @ (weights / weights.sum(0))

    assert dumped(tmp_path, model, x=x, y=resized(-0.75)).verdict == "ok"
    assert blamed(dumped(tmp_path, model, x=x, y=resized(-0.749))) == [("kernel", [0])]


@pytest.mark.parametrize("cells, verdict", [([0, 1], "ok"), ([1, 1], "incomplete"), ([0, 2], "fault")])
def test_an_unobserved_resize_may_take_either_cell_where_its_position_is_rounded(tmp_path, cells, verdict):
    # The second position is 0.5 but for the rounding of the crop.
    options = 'coordinate_transformation_mode="tf_crop_and_resize", nearest_mode="round_prefer_ceil"'
    text = f'g (float[50,3] x) => (float[50,4] y) {{r = Resize<{options}>(x, crop, "", sizes) y = Neg(r)}}'
    model = onnx_file(tmp_path, text, crop=np.array([0, -0.21, 1, 1.17], F32), sizes=np.array([50, 4]))
    x = (np.random.default_rng(0).uniform(0, 0.1, (50, 3)) + np.array([1, 1.5, 9])).astype(F32)
    assert dumped(tmp_path, model, x=x, y=np.pad(-x[:, cells], ((0, 0), (1, 1)))).verdict == verdict


@pytest.mark.parametrize(("cell", "verdict"), [(1, "ok"), (2, "ok"), (0, "fault")])
def test_either_cell_of_a_tie_is_right_although_the_quantizer_saturates_it(tmp_path, cell, verdict):
    # The middle position is 1 but for the rounding of 5 / 3.
    options = 'coordinate_transformation_mode="half_pixel_symmetric", nearest_mode="ceil"'
    layers = f'a = DequantizeLinear(x, coarse, zero) b = Resize<{options}>(a, "", "", sizes) c = Relu(b)'
    text = f"g (int8[1,3] x) => (int8[1,5] y) {{{layers} y = QuantizeLinear(c, fine, zero)}}"
    model = onnx_file(tmp_path, text, coarse=F32(1), fine=F32(0.1), zero=np.int8(0), sizes=np.array([1, 5]))
    x, stored = np.array([[5, -1, 120]], np.int8), np.array([[50, 0, 127]], np.int8)
    assert dumped(tmp_path, model, x=x, y=stored[:, [0, 1, cell, 2, 2]]).verdict == verdict


@pytest.mark.parametrize(
    ("index", "fp16", "verdict"), [(0, True, "ok"), (1, True, "ok"), (2, True, "fault"), (0, False, "fault")]
)
def test_a_runtime_in_float16_may_find_two_values_equal(tmp_path, index, fp16, verdict):
    x, build = np.array([99.66, 99.7, 99.5], F32), lt.Builder()
    build.output(build.layer("ARG_MAX", build.input("x", x.shape), np.array([0], np.int32), name="y"))
    np.savez(tmp_path / "d.npz", x=x, y=np.int32(index))
    assert lt.check(build.graph(), observed=tmp_path / "d.npz", fp16=fp16).verdict == verdict
