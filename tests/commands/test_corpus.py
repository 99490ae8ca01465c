"""Real models and real faults, with known answers."""

import json

import numpy as np
import pytest

import layertap as lt
from layertap.report.terminal.check import render

from helpers import (
    blamed,
    corpus,
    dropped_activation,
    in_float32,
    planted,
    shared_names,
    truncation,
    wrong_channel_scale,
    wrong_last_row,
)

BACKENDS = ["litert-ref", "litert", "xnnpack", "tflm"]


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("model", shared_names("corpus/tflite/*"))
def test_corpus_model_gets_its_expected_verdict(shared, backend, model, name):
    path, feeds = corpus(shared, model)
    result = lt.check(path, backend(name), feeds)
    expected = json.loads((shared / "corpus/expected.json").read_text())[model][name]
    assert (result.failure.kind if result.failure else result.verdict) == expected, render(result)
    assert result.failure or {layer.judged_by for layer in result.layers} == {"reference"}


@pytest.mark.parametrize(
    "case",
    [
        "armnn-grouped-conv",
        "armnn-int8-pad-zero-point",
        "healthy-int8-xnnpack",
        "openvino-resize-antialias",
        "openvino-transpose-conv-activation",
        "ort-maxpool-dilated-same",
        "ort-transpose-matvec-fusion",
        "litert-ref-int8-bilinear-drift",
        "tflm-space-to-batch-padding",
        "quant-bias-scale",
        "quant-range-too-narrow",
    ],
)
def test_fault_case_gives_its_known_answer_live(shared, backend, case):
    folder = shared / "faults" / case
    answer = json.loads((folder / "case.json").read_text())
    model, name = next(folder.glob("model.*")), answer["runtime"]
    result = lt.check(model, backend(name), folder / "inputs.npz", backend_options=in_float32(name))
    # A badly quantized model is no fault of its runtime.
    culprits = answer["culprits"] if answer["kind"] != "quantization" else []
    assert [tensor for finding in result.findings for tensor in finding.tensors] == culprits, render(result)
    assert {finding.kind for finding in result.findings} <= {answer["kind"]}
    assert result.verdict == ("fault" if culprits else "ok")


_SMALL = [f"{name}_{kind}" for name in ("anomaly", "resnet8", "vww") for kind in ("float", "int8")]
_MOBILENETS = ["mobilenet_v1_025_float", "mobilenet_v1_025_uint8", "mobilenet_v2_224_uint8"]
RUN_BY = {
    "armnn": [*_SMALL, *_MOBILENETS, "kws_int8", "mobilenet_v2_224_int8"],
    "onert": [*_SMALL[::2], *_MOBILENETS, "dtln_float", "dtln_dynrange", "while_loop"],
}


@pytest.mark.parametrize(
    ("name", "model"),
    [
        pytest.param(name, model, marks=[pytest.mark.full] * (name == "armnn" and "224" in model))
        for name, models in RUN_BY.items()
        for model in models
    ],
)
def test_arm_nn_and_onert_pass_the_models_that_they_run(shared, backend, name, model):
    path, feeds = corpus(shared, model)
    result = lt.check(path, backend(name), feeds)
    assert result.verdict == "ok", render(result)


@pytest.mark.parametrize(
    ("model", "signature"), [("lyra_quantizer_float", "encode"), ("toy_transformer_kv_float", "signature_2")]
)
def test_other_signatures_are_checked_by_name(shared, backend, model, signature):
    result = lt.check(corpus(shared, model)[0], backend("xnnpack"), signature=signature)
    assert result.verdict == "ok"
    assert {layer.subgraph for layer in result.layers} == {1}


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("model", ["wakeword_jarvis_int8", "mnist_lstm_int8", "mnist_lstm_float"])
def test_state_is_reset_or_carried_over(shared, backend, model, stateful, name):
    result = lt.check(corpus(shared, model)[0], backend(name), samples=4, stateful=stateful)
    assert (result.verdict, result.samples) == ("ok", 4), render(result)


# Each fault is (kind of finding, damage). The layers are convolutions with live outputs on the corpus input.
SCALE, ROW, TRUNCATES = ("kernel", wrong_channel_scale(1, 1.5)), ("kernel", wrong_last_row), ("rounding", truncation)
ACTIVATION = ("kernel", dropped_activation)
PLANTS = [
    ("resnet8_int8", {1: SCALE}),
    ("resnet8_int8", {5: ROW}),
    ("resnet8_int8", {4: TRUNCATES}),
    ("resnet8_int8", {1: ROW, 2: ROW}),
    ("resnet8_int8", {1: TRUNCATES, 2: SCALE}),
    ("resnet8_float", {4: ACTIVATION}),
    ("resnet8_float", {0: ROW, 1: ACTIVATION}),
    ("kws_int8", {2: SCALE, 3: TRUNCATES}),
    ("vww_int8", {3: ROW, 4: SCALE}),
    ("mobilenet_v1_025_uint8", {6: ROW, 13: TRUNCATES}),
    ("mobilenet_v2_224_int8", {3: SCALE, 40: ROW}),
    ("mobilenet_v2_224_int8", {20: TRUNCATES}),
    ("ds_cnn_int16x8", {3: ACTIVATION, 4: SCALE}),
]


@pytest.mark.parametrize("name", ["litert", "xnnpack"])
@pytest.mark.parametrize(("model", "faults"), PLANTS)
def test_planted_faults_are_named_exactly(shared, backend, model, faults, name):
    path, feeds = corpus(shared, model)
    graph = lt.load(path)
    damage = {graph.operations[index].outputs[0].name: fault for index, (_, fault) in faults.items()}
    result = lt.check(graph, planted(backend(name), damage), feeds)
    assert blamed(result) == [(kind, [index]) for index, (kind, _) in faults.items()], render(result)
    assert [layer.index for layer in result.layers if layer.status != "ok"] == list(faults)


def test_a_dropped_activation_shows_in_int8_where_the_range_does_not_hide_it(shared, backend):
    path, feeds = corpus(shared, "resnet8_int8")
    graph = lt.load(path)
    layer = graph.operations[2]
    layer.options["fused_activation_function"] = "RELU"
    result = lt.check(graph, planted(backend("xnnpack"), {layer.outputs[0].name: dropped_activation}), feeds)
    assert blamed(result) == [("kernel", [2])]


def test_drift_is_large_while_every_own_error_is_small(shared, backend):
    result = lt.check(corpus(shared, "mobilenet_v2_224_int8")[0], backend("xnnpack"), shared / "corpus/inputs/cat.jpg")
    assert max(layer.own_error for layer in result.layers) < 0.7
    assert np.count_nonzero([layer.drift > 1 for layer in result.layers]) > 50
    assert "all 68 layers are within rounding of exact arithmetic" in render(result)
