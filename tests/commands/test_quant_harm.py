"""`quant` blames by harm to the outputs, and its lists work in the quantizers that they are for."""

import numpy as np
import pytest
from quantizing import quantized_by_edge_quantizer, quantized_by_onnx_runtime, samples_of, sqnr_db

import layertap as lt

from helpers import EXACT_INTEGERS
from onnx_models import floats, onnx, save


def of_case(shared, name):
    folder = shared / "cases/quant" / name
    return lt.quant(*(next(folder.glob(pattern)) for pattern in ("model.*", "float.*", "inputs.*")))


@pytest.mark.parametrize(
    ("name", "cause", "remedy"),
    [
        ("mask-erases-attention", "A mask of -1e+04", "Make the mask"),
        ("pad-lowest-float", "A pad value of -3.4e+38", "Make the pad value"),
        ("bias-overflows-int32", "overflows int32 in 2 of 8", "Quantize the bias again"),
        ("boxes-and-scores-tflite", "Unlike quantities", "separate outputs"),
        ("dynamic-with-an-outlier", "outliers set that range: channel 3", "in float"),
    ],
)
def test_one_fault_is_one_finding(shared, name, cause, remedy):
    result = of_case(shared, name)
    (finding,) = result.findings
    assert cause in finding.cause and remedy in finding.remedy
    assert result.outputs[0].ruined


def test_a_ruined_slice_shows_beside_a_good_whole(shared):
    result = of_case(shared, "boxes-and-scores-tflite")
    (output,) = result.outputs
    assert output.sqnr_db > 40 and output.worst_part_db < 1 and output.worst_part.startswith("channels")
    assert result.top1_agreement is None


def test_the_mask_of_minilm_is_blamed_and_no_product(modern):
    twin = modern("minilm")[0]
    (finding,) = lt.quant(modern("minilm_qdq")[0], twin, twin.with_name("sentences.npz"), samples=8).findings
    assert "mask" in finding.cause and set(finding.operators) == {"Add", "Mul"}


@pytest.mark.parametrize(("name", "verdict"), [("fused", "ok"), ("fp16", "ok"), ("dynamic", "fault"), ("4bit", "ok")])
def test_other_forms_of_minilm_are_matched_with_the_unfused_twin(modern, name, verdict):
    twin = modern("minilm")[0]
    result = lt.quant(modern(f"minilm_{name}")[0], twin, twin.with_name("sentences.npz"), samples=8)
    assert (result.verdict, result.unmatched) == (verdict, [])


@pytest.mark.parametrize(("model", "twin"), [("int8.tflite", "float.tflite"), ("qdq.onnx", "float.onnx")])
def test_a_softmax_with_its_usual_range_is_no_finding(shared, model, twin):
    pair = shared / f"pairs/mnv2_{model}", shared / f"pairs/mnv2_{twin}"
    assert not lt.quant(*pair, shared / "corpus/inputs/cat.jpg", mean=127.5, std=127.5).findings


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_onnx_runtime_takes_the_names_of_unnamed_nodes(tmp_path, form):
    first, second = floats(16, 16), floats(16, 16, seed=1)
    first[:, 3] *= 300
    second[3] /= 300
    text = """(float[1,16] x) => (float[1,4] y) {
        a = MatMul(x, zeroth) b = MatMul(a, first) c = MatMul(b, second) y = MatMul(c, third) }"""
    weights = {"zeroth": floats(16, 16, seed=2), "first": first, "second": second, "third": floats(16, 4)}
    twin, samples = save(tmp_path / "float.onnx", text, **weights), samples_of({"x": floats(32, 16)})
    model = quantized_by_onnx_runtime(twin, tmp_path / "q.onnx", samples, form, "QUInt8")
    result = lt.quant(model, twin, samples, sensitivity=True)
    assert sqnr_db(model, twin, samples) < 10 and result.keep_in_float == ["MatMul:0:1", "MatMul:0:2"]
    (note,) = (each for each in result.notes if "without a name" in each)
    exec(note.partition("this list: ")[2], {"model": (named := onnx.load(twin))})
    onnx.save(named, twin)
    quantized_by_onnx_runtime(twin, model, samples, form, "QUInt8", nodes_to_exclude=result.keep_in_float)
    assert sqnr_db(model, twin, samples, EXACT_INTEGERS) >= 20


def test_edge_quantizer_takes_the_patterns(resnet, tmp_path):
    _, twin, x, _ = resnet
    x, recipe = x[:16], "weight_only_wi4_afp32"
    model = quantized_by_edge_quantizer(twin, tmp_path / "q.tflite", x, recipe)
    result = lt.quant(model, twin, x, sensitivity=True)
    assert sqnr_db(model, twin, samples_of({"x": x})) < 10
    quantized_by_edge_quantizer(twin, model, x, recipe, result.keep_in_float_patterns)
    assert sqnr_db(model, twin, samples_of({"x": x})) >= 20
    products = [layer for layer in lt.load(model).operations if layer.operator in ("CONV_2D", "FULLY_CONNECTED")]
    assert [layer.outputs[0].name for layer in products if layer.inputs[1].constant] == result.keep_in_float


@pytest.mark.full
def test_the_list_for_minilm_keeps_its_promise(modern, tmp_path):
    twin = modern("minilm")[0]
    samples = samples_of({name: each[:, 0] for name, each in np.load(twin.with_name("sentences.npz")).items()})
    kept = lt.quant(modern("minilm_qdq")[0], twin, samples, sensitivity=True).keep_in_float
    model = quantized_by_onnx_runtime(twin, tmp_path / "q.onnx", samples, nodes_to_exclude=kept)
    assert sqnr_db(model, twin, samples) >= 19
    assert any(layer.operator == "QuantizeLinear" for layer in lt.load(model).operations)
