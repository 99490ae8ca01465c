"""What x86 does to products of bytes without VNNI. The wrong values are made here, so that any CPU runs these."""

import numpy as np
import pytest

import layertap as lt
from layertap.causes.pairs import IN_7_BITS, IN_PAIRS

save = pytest.importorskip("onnx_models").save


def cause(model, **values):
    np.savez(dump := model.with_name("dump.npz"), **values)
    (found,) = lt.check(model, observed=dump).findings
    return found.cause


def data(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(np.uint8)


def weights(*shape):
    return np.random.default_rng(shape).integers(-127, 128, shape).astype(np.int8)


def in_pairs(x, w):
    x, w = x.astype(np.int32), w.astype(np.int32)
    total = 0
    for k in range(0, x.shape[-1], 2):
        total = total + np.clip(x[..., k : k + 2] @ w[..., k : k + 2, :], -32768, 32767)
    return total


def declared(values):
    return f"{values.dtype.name.removesuffix('32') if values.dtype.kind == 'f' else values.dtype}{list(values.shape)}"


@pytest.mark.parametrize(
    ("left", "right"), [((9, 31), (31, 5)), ((2, 1, 9, 30), (3, 30, 5)), ((1, 400, 384), (384, 384))]
)
def test_in_products_of_any_rank_and_of_a_transformers_size(tmp_path, left, right):
    x, w = data(*left), weights(*right)
    y = in_pairs(x, w)
    model = save(tmp_path / "m.onnx", f"({declared(x)} x) => ({declared(y)} y) {{ y = MatMulInteger(x, w) }}", w=w)
    assert cause(model, x=x, y=y) == IN_PAIRS
    y.flat[::3] += 500
    assert cause(model, x=x, y=y) is None


def test_in_products_that_give_floats(tmp_path):
    x, w, scales = data(7, 40), weights(40, 6), np.linspace(0.01, 0.02, 6, dtype=np.float32)
    x[0, :2] = 0, 255
    y = (in_pairs(x, w) * scales / 4).astype(np.float32)
    text = "(uint8[7,40] x) => (float[7,6] y) { y = com.microsoft.MatMulIntegerToFloat(x, w, quarter, scales) }"
    assert cause(save(tmp_path / "m.onnx", text, w=w, quarter=np.float32(0.25), scales=scales), x=x, y=y) == IN_PAIRS
    text = "(float[7,40] x) => (float[7,6] y) { y = com.microsoft.DynamicQuantizeMatMul(x, w, scales) }"
    assert cause(save(tmp_path / "m.onnx", text, w=w, scales=scales), x=x / np.float32(4), y=y) == IN_PAIRS


@pytest.mark.parametrize("spare", [0, 1])
def test_in_groups_of_three_channels_which_are_paired_across_cells_or_not(tmp_path, spare):
    x, w = data(1, 6, 40), weights(8, 3, 4)
    groups = []
    for cells, filters in zip(np.split(x[0], 2), np.split(w, 2), strict=True):
        cells, filters = np.pad(cells, [(0, spare), (0, 0)]), np.pad(filters, [(0, 0), (0, spare), (0, 0)])
        rows = np.stack([cells[:, at : at + 4].T.ravel() for at in range(37)])
        groups.append(in_pairs(rows, filters.transpose(2, 1, 0).reshape(-1, 4)).T)
    text = "(uint8[1,6,40] x) => (int32[1,8,37] y) { y = ConvInteger <group = 2> (x, w) }"
    assert cause(save(tmp_path / "m.onnx", text, w=w), x=x, y=np.concatenate(groups)[None]) == IN_PAIRS


def quantized_product(folder, x, w, step):
    text = (
        f"({declared(x)} x) => (uint8[{len(x)},{w.shape[1]}] y) {{ y = QLinearMatMul(x, a, zero, w, b, z, c, half) }}"
    )
    scales = {"a": np.float32(0.013), "b": np.float32(0.007), "c": np.float32(0.013 * 0.007 * step)}
    return save(folder / "m.onnx", text, w=w, zero=np.uint8(0), z=np.int8(0), half=np.uint8(128), **scales)


def stored(sums, step):
    return np.clip(np.rint(sums / step) + 128, 0, 255).astype(np.uint8)


def test_where_a_few_of_many_values_are_wrong(tmp_path):
    x, w = data(600, 32) // 2, weights(32, 64) // 2
    x[:3, :2], w[:2, 5] = 255, 70
    y = stored(in_pairs(x, w), 1000)
    assert np.count_nonzero(y != stored(x.astype(int) @ w, 1000)) == 3
    assert cause(quantized_product(tmp_path, x, w, 1000), x=x, y=y) == IN_PAIRS


def test_weights_that_are_halved_to_avoid_it(tmp_path):
    x, w = data(30, 24), weights(24, 8) // 8
    y = stored(x @ (np.rint(w / 2) * 2), 100)
    assert cause(quantized_product(tmp_path, x, w, 100), x=x, y=y) == IN_7_BITS
