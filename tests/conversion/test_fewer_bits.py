"""Conversions to float16 and to integers."""

import numpy as np
import pytest
from mutants import mutant

import layertap as lt
from layertap.report.terminal.diff import render

from helpers import float_cnn, with_values
from onnx_models import floats, save


def halved(folder, body, source_constants, converted_constants=None, sample=None):
    """The same layers in float32, and in float16 between casts."""
    source = f"(float[1,16,16] x) => (float[] y) {{ h = Identity(x) {body} y = Identity(z) }}"
    converted = f"(float[1,16,16] x) => (float[] y) {{ h = Cast<to=10>(x) {body} y = Cast<to=1>(z) }}"
    full = {name: np.float32(each) for name, each in source_constants.items()}
    short = {name: np.float16(each) for name, each in (source_constants | (converted_constants or {})).items()}
    return lt.diff(save(folder / "a.onnx", source, **full), save(folder / "b.onnx", converted, **short), sample)


def test_weights_that_were_rounded_to_float16_pass_and_a_fault_among_them_does_not():
    source, converted = float_cnn(), float_cnn()
    for layer in converted.operations:
        layer.inputs[1] = with_values(layer.inputs[1], layer.inputs[1].data.astype(np.float16).astype(np.float32))
    assert lt.diff(source, converted).verdict == "ok"
    layer = converted.operations[3]
    layer.inputs[1] = with_values(layer.inputs[1], layer.inputs[1].data * np.float32(1.03125))
    assert [each.layers for each in lt.diff(source, converted).findings] == [[3]]


def test_a_clamped_mask_is_no_finding(tmp_path):
    body, causal = "s = MatMul(h, w) m = Add(s, mask) p = Softmax(m) z = MatMul(p, w)", np.triu(np.ones((16, 16)), 1)
    result = halved(tmp_path, body, {"w": floats(16, 16), "mask": causal * -3e38}, {"mask": causal * -1e4})
    assert result.verdict == "ok", render(result)


def test_an_overflow_is_a_finding(tmp_path):
    body = "s = MatMul(h, w) q = Mul(s, s) r = Sqrt(q) z = MatMul(r, u)"
    (finding,) = halved(tmp_path, body, {"w": floats(16, 16) * 300, "u": floats(16, 16) / 300}).findings
    assert "q" in finding.tensors and "infinite" in finding.summary


def test_rounding_that_adds_up_to_harm_is_a_finding(tmp_path):
    body = "s = MatMul(h, w) u = Add(s, large) d = Sub(u, large) z = MatMul(d, w)"
    (finding,) = halved(tmp_path, body, {"w": floats(16, 16), "large": 4096.0}).findings
    assert finding.kind == "precision" and {"u", "d"} & set(finding.tensors)


@pytest.mark.parametrize(
    ("name", "count"), [("float16-throughout", 9), ("folds-batch-norm-in-a-unet", 10), ("reorders-outputs", 10)]
)
def test_changes_planted_in_real_conversions_are_found(shared, name, count):
    (case,) = shared.glob(f"cases/conversion/*{name}")
    (source,), graph = case.glob("source.*"), lt.load(next(case.glob("converted.*")))
    (values,), (tensor,) = np.load(case / "inputs.npz").values(), graph.inputs
    own = next(
        each for each in (values, np.moveaxis(values, 1, -1), np.moveaxis(values, -1, 1)) if tensor.fits(each.shape)
    )
    found = 0
    for seed in range(10):
        changed, (planted,) = mutant(graph, dict.fromkeys(graph.named_inputs(), own), seed)
        findings = lt.diff(source, changed, values).findings
        assert all(planted in each.layers for each in findings)
        # A converter may make many layers of one, with no tensor between them that the source has.
        found += [len(each.layers) <= 4 or len(each.source_layers) == 1 for each in findings] == [True]
    assert found >= count


def test_a_quantized_model_is_handed_to_quant_and_a_gross_fault_is_still_named(shared):
    source, path = shared / "pairs/vww_float.onnx", shared / "corpus/tflite/vww_int8.tflite"
    result = lt.diff(source, path)
    assert (result.verdict, result.quantized) == ("incomplete", True) and f"layertap quant {path}" in render(result)
    layer = (graph := lt.load(path)).operations[3]
    layer.inputs[1] = with_values(layer.inputs[1], np.ascontiguousarray(layer.inputs[1].data[:, ::-1, ::-1]))
    assert [each.layers for each in lt.diff(source, graph).findings] == [[3]]


@pytest.mark.parametrize("case", ["bias-overflows-int32", "mask-erases-attention", "pad-lowest-float"])
def test_a_ruinous_quantization_is_not_put_down_to_the_conversion(shared, case):
    folder = shared / "cases/quant" / case
    (model,), (source,) = folder.glob("model.*"), folder.glob("float.*")
    result = lt.check(
        model, "litert-ref" if model.suffix == ".tflite" else None, folder / "inputs.npz", source=source, samples=4
    )
    assert (result.blame.conversion, result.blame.quantization) == ("ok", "fault")


@pytest.mark.parametrize("model", ["corpus/tflite/vww_int8.tflite", "pairs/vww_qdq.onnx"])
def test_a_twin_in_another_format_gives_the_same_figures(shared, model):
    (x,) = np.load(shared / "corpus/feeds/vww_float.npz").values()
    twins = "corpus/tflite/vww_float.tflite", "pairs/vww_float.onnx"
    first, second = (lt.quant(shared / model, shared / twin, x, layout="nhwc") for twin in twins)
    assert (first.verdict, first.unmatched) == (second.verdict, second.unmatched) == ("ok", [])
    for figure in ("own_sqnr_db", "weight_sqnr_db", "sqnr_db"):
        ours, theirs = ([getattr(row, figure) or 0 for row in each.layers] for each in (first, second))
        assert ours == pytest.approx(theirs, abs=0.1)


def test_a_twin_in_another_format_that_means_something_else_is_refused(shared):
    twin = lt.load(shared / "corpus/tflite/vww_float.tflite")
    twin.operations[1].options["padding"] = "VALID"
    with pytest.raises(lt.InputError, match="layertap diff"):
        lt.quant(shared / "pairs/vww_qdq.onnx", twin)
