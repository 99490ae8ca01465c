"""A float model against the real values of a run that another tool quantized."""

import shutil

import numpy as np
import pytest
from vendors import real_values

import layertap as lt
from layertap.judging.vendor.grids import find_grid
from layertap.report.terminal.check import render

from onnx_models import onnx

SETTINGS = {"per tensor": {}, "per channel": {"per_channel": True}, "16 bits": {"activations": "QUInt16"}}


def prepared(shared, folder, name):
    """The model at an opset that has scales by channel, its input, and others to calibrate on."""
    model = onnx.load(next(shared.glob(f"*/**/{name}.onnx")))
    if model.opset_import[0].version < 13:
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, path := folder / "float.onnx")
    (tensor,) = lt.load(path).inputs
    (x,) = np.load(shared / f"corpus/feeds/{name}.npz").values()
    x = x if tensor.fits(x.shape) else x.transpose(0, 3, 1, 2)
    return path, [{tensor.name: np.roll(x, shift, -2) * np.float32(0.95)} for shift in (3, 7)], {tensor.name: x}


def flip_a_kernel(position):
    def damage(graph):
        producers = {node.output[0]: node for node in graph.node}
        convolution = [node for node in graph.node if node.op_type == "Conv"][position]
        (weights,) = (each for each in graph.initializer if each.name == producers[convolution.input[1]].input[0])
        flipped = onnx.numpy_helper.to_array(weights)[..., ::-1]
        weights.CopyFrom(onnx.numpy_helper.from_array(np.ascontiguousarray(flipped), weights.name))

    return damage


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(("mnist", each) for each in SETTINGS),
        ("vww_float", "per tensor"),
        *(pytest.param("vww_float", each, marks=pytest.mark.full) for each in ("per channel", "16 bits")),
    ],
)
def test_a_healthy_run_passes_and_a_planted_fault_is_named(shared, tmp_path, name, settings):
    path, calibration, sample = prepared(shared, tmp_path, name)
    result = lt.check(
        path, inputs=sample, observed=real_values(path, calibration, sample, tmp_path, **SETTINGS[settings])
    )
    # There its two logits go beyond the range that was calibrated.
    is_clipped = (name, settings) == ("vww_float", "16 bits")
    assert result.verdict == ("incomplete" if is_clipped else "ok"), render(result)
    assert f"a vendor's {16 if '16' in settings else 8}-bit quantization" in render(result)
    dump = real_values(path, calibration, sample, tmp_path, damage=flip_a_kernel(1), **SETTINGS[settings])
    guilty = [layer.index for layer in lt.load(path).operations if layer.operator == "Conv"][1]
    (finding,) = lt.check(path, inputs=sample, observed=dump).findings
    assert guilty in finding.layers and len(finding.layers) <= 2


def test_inferences_that_do_not_fit_in_memory_are_never_called_fine(shared, tmp_path, monkeypatch):
    path, calibration, sample = prepared(shared, tmp_path, "mnist")
    dump, folder = real_values(path, calibration, sample, tmp_path), tmp_path / "runs"
    folder.mkdir()
    for name in ("0.npz", "1.npz"):
        shutil.copy(dump, folder / name)
    assert lt.check(path, inputs=sample, observed=folder).verdict == "ok"
    monkeypatch.setattr("layertap.commands.check.vendor.MOST_BYTES", 1)
    result = lt.check(path, inputs=sample, observed=folder)
    assert result.verdict == "incomplete" and "first 1 of 2 inferences" in render(result)


@pytest.mark.parametrize("levels", [40, 255, 30_000])
def test_a_step_is_recovered_from_few_values(levels):
    generator = np.random.default_rng(levels)
    values = (generator.integers(-levels // 3, levels // 2, 12) * np.float32(0.0123)).astype(np.float32)
    assert find_grid(np.unique(values)).step == pytest.approx(0.0123, rel=1e-5)
    assert find_grid(np.unique(generator.normal(size=12).astype(np.float32))) is None


def test_whole_numbers_are_no_sign_of_quantization(tmp_path):
    generator, build = np.random.default_rng(0), lt.Builder()
    x, weights = (generator.integers(-4, 5, shape).astype(np.float32) for shape in ((1, 8), (32, 8)))
    build.output(build.layer("FULLY_CONNECTED", build.input("x", x.shape), weights, name="y"))
    np.savez(tmp_path / "d.npz", x=x, y=x @ weights.T + 1)
    assert lt.check(build.graph(), observed=tmp_path / "d.npz").verdict == "fault"
