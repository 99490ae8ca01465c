"""What large models need, on small ones: the sizes at which each way sets in are lowered."""

import gc
import tracemalloc

import numpy as np
import pytest

import layertap as lt
from layertap.dialects import constant_layers
from layertap.models import streaming
from layertap.reference import folding, slicing
from layertap.report.terminal.check import render

from helpers import EXACT_INTEGERS, blamed, chain, corpus, offset, only_when_fused, planted, wrong_last_row


def figures(result):
    return np.array([(each.index, each.own_error, each.allowance, each.drift) for each in result.layers], float)


def assert_alike(result, usual):
    assert result.verdict == "ok", render(result)
    np.testing.assert_allclose(figures(result), figures(usual), rtol=1e-3, atol=1e-12)


def check(path, **options):
    return lt.check(path, backend_options=EXACT_INTEGERS if path.suffix == ".onnx" else None, **options)


def model_and_feeds(shared, name):
    kind = "onnx" if name in ("mnist", "smart_turn_qdq", "silero_vad") else "tflite"
    if kind == "onnx":
        pytest.importorskip("onnxruntime")
    return shared / f"corpus/{kind}/{name}.{kind}", shared / f"corpus/feeds/{name}.npz"


@pytest.mark.parametrize(
    "name", ["anomaly_float", "resnet8_int8", "kws_dynrange", "qwen_fc_int4", "mnist", "smart_turn_qdq"]
)
def test_weights_in_slices_give_the_same_figures(shared, monkeypatch, name):
    path, feeds = model_and_feeds(shared, name)
    usual = check(path, inputs=feeds)
    monkeypatch.setattr(slicing, "MOST_WEIGHTS", 50_000 if name in ("qwen_fc_int4", "smart_turn_qdq") else 1000)
    assert any(map(slicing.axes, lt.load(path).operations))
    assert_alike(check(path, inputs=feeds), usual)


def test_float16_weights_that_are_widened_on_demand_give_the_same_figures(shared, monkeypatch):
    path, feeds = corpus(shared, "face_detection_fp16")
    usual = lt.check(path, inputs=feeds)
    monkeypatch.setattr(folding, "_LARGE", 0)
    graph = lt.load(path)
    assert len(folding.large_folds(graph, constant_layers(graph))) == 74
    assert_alike(lt.check(path, inputs=feeds), usual)


@pytest.mark.parametrize(
    "name", ["mnist_lstm_int8", "silero_vad", pytest.param("smart_turn_qdq", marks=pytest.mark.full)]
)
def test_a_model_that_is_streamed_gives_the_same_figures(shared, monkeypatch, tmp_path, name):
    path, feeds = model_and_feeds(shared, name)
    samples = [dict(np.load(feeds))] * 2
    usual = check(path, inputs=samples)
    monkeypatch.setattr(streaming, "LARGE", 1000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert_alike(check(path, inputs=samples), usual)
    assert not [*tmp_path.iterdir()]


def test_onnx_weights_that_were_read_in_place_are_saved_whole(shared, monkeypatch, tmp_path):
    onnx = pytest.importorskip("onnx")
    monkeypatch.setattr(streaming, "LARGE", 1000)
    graph = lt.load(path := shared / "pairs/vww_float.onnx")
    assert any(each.constant.external is not None for each in graph.tensors() if each.constant)
    lt.save(graph, tmp_path / "m.onnx")
    assert onnx.load(tmp_path / "m.onnx") == onnx.load(path)


@pytest.mark.parametrize(
    ("layers", "indices"),
    [("2-4", [2, 3, 4]), ("14-", [14, 15]), ("ADD", [3, 7, 11]), (["*_POOL_*", 0], [0, 12]), ("*dense/*,1", [1, 14])],
)
def test_layers_are_chosen_by_range_or_pattern(shared, backend, layers, indices):
    path, feeds = corpus(shared, "resnet8_int8")
    result = lt.check(path, backend("xnnpack"), feeds, layers=layers)
    assert (result.verdict, [each.index for each in result.layers]) == ("ok", indices)
    assert f"Only {len(indices)} of 16 layers" in render(result)


def test_parts_find_what_the_whole_does(shared, backend):
    path, feeds = corpus(shared, "vww_int8")
    names = [layer.outputs[0].name for layer in lt.load(path).operations]
    faults = {names[2]: wrong_last_row, names[20]: offset(9)}
    result = lt.check(path, planted(backend("xnnpack"), faults), feeds, max_memory=200_000)
    assert blamed(result) == [("kernel", [2]), ("kernel", [20])]
    assert [each.index for each in result.layers] == [*range(len(names))]
    assert "parts" in result.notes[0]


@pytest.mark.parametrize("first", range(7))
def test_a_fusion_is_found_wherever_the_cut_falls(backend, first):
    faults = {f"t{first + 1}": only_when_fused(f"t{first}", offset(0.5))}
    result = lt.check(chain(*["SIN"] * 8), planted(backend("litert"), faults), max_memory=3 * 64 * 6)
    assert blamed(result) == [("fusion", [first, first + 1])]


@pytest.mark.parametrize("name", ["smart_turn_qdq", "silero_vad", "wakeword_jarvis_int8", "face_detection_fp16"])
def test_real_models_pass_in_parts(shared, name):
    path, feeds = model_and_feeds(shared, name)
    result = check(
        path, inputs=feeds, max_memory={"smart_turn_qdq": 40 << 20, "face_detection_fp16": 5 << 20}.get(name, 30_000)
    )
    assert result.verdict == "ok", render(result)


def test_a_budget_below_one_layer_is_refused(cli, tmp_path):
    lt.save(chain("ABS", shape=(1024, 1024)), tmp_path / "m.tflite")
    assert "Layer 0 alone needs 24M" in cli("check", "m.tflite", "--max-memory", "1M", status=2).stderr
    assert "no layer or tensor 'CONV*'" in cli("check", "m.tflite", "--layers", "CONV*", status=2).stderr


def test_memory_stays_within_the_budget(backend):
    graph, suspect = chain(*["NEG"] * 200, shape=(256, 256)), backend("litert")
    lt.check(chain("NEG"), suspect)
    gc.disable()
    tracemalloc.start()
    try:
        assert lt.check(graph, suspect, max_memory=12 << 20).verdict == "ok"
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
        gc.enable()
