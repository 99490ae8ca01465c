"""`diff` and `check --source` as users meet them."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import layertap as lt
from layertap.testing import assert_same

from helpers import damage_layers, dropped_activation, float_cnn, offset, planted, with_values


@pytest.fixture
def files(tmp_path):
    damage_layers(wrong := float_cnn(), {"t2": dropped_activation})
    for name, graph in {"source": float_cnn(), "right": float_cnn(), "wrong": wrong}.items():
        lt.save(graph, tmp_path / f"{name}.tflite")
    return tmp_path


def test_json_junit_and_the_exit_status(cli, files):
    assert "random values (seed 0)" in cli("diff", "source.tflite", "right.tflite", status=0).stdout
    done = cli("diff", "source.tflite", "wrong.tflite", "--json", "r.json", "--junit", "r.xml", status=1)
    assert "fused_activation_function=RELU" in done.stdout
    result = lt.load_result(files / "r.json")
    assert [(each.layers, each.tensors, each.source) for each in result.findings] == [([2], ["t2"], ["t2"])]
    assert [each.status for each in result.layers] == ["ok", "ok", "fault", "ok", "ok", "ok"]
    failed = [case.get("name") for case in ElementTree.parse(files / "r.xml").getroot() if len(case)]
    assert failed == ["verdict", "layer-2 CONV_2D t2"]
    cli("diff", "source.tflite", "wrong.tflite", "--json", "source.tflite", status=2)


def test_assert_same_fails_with_the_report(files):
    assert assert_same(files / "source.tflite", files / "right.tflite", samples=2).samples == 2
    with pytest.raises(AssertionError, match=r"Layer 2 \(CONV_2D\) changed"):
        assert_same(files / "source.tflite", files / "wrong.tflite")


def test_the_conversion_or_the_runtime_is_blamed(cli, files, backend):
    cli("check", "right.tflite", "--source", "source.tflite", status=0)
    done = cli("check", "wrong.tflite", "--source", "source.tflite", "--json", "r.json", "--html", "r.html", status=1)
    assert done.stdout.endswith("the conversion is to blame.\n\nNext:\n  layertap diff source.tflite wrong.tflite\n")
    stored = lt.load_result(files / "r.json")
    assert (stored.verdict, stored.findings, stored.conversion.findings[0].layers) == ("fault", [], [2])
    suspect = planted(backend("litert"), {"t4": offset(0.1)})
    for model, conversion in (("right", "ok"), ("wrong", "fault")):
        result = lt.check(files / f"{model}.tflite", suspect, source=files / "source.tflite")
        assert vars(result.blame) == {"conversion": conversion, "quantization": None, "runtime": "fault"}


def test_the_quantization_is_blamed_with_inputs_in_either_layout(shared):
    source, (x,) = shared / "pairs/vww_float.onnx", np.load(shared / "corpus/feeds/vww_float.npz").values()
    graph = lt.load(shared / "corpus/tflite/vww_int8.tflite")
    assert lt.check(graph, inputs=x.transpose(0, 3, 1, 2), source=source).verdict == "ok"
    layer = graph.operations[4]
    narrow_the_range(graph, layer)
    result = lt.check(graph, inputs=x, source=source)
    assert vars(result.blame) == {"conversion": "ok", "quantization": "fault", "runtime": "ok"}
    assert result.quantization.findings[0].layers == [4]


def narrow_the_range(graph, layer):
    """As a calibration on the wrong data would, with the next layer's bias in step."""
    old, reader = layer.outputs[0], graph.operations[layer.index + 1]
    scaled = lt.Quantization(old.quantization.scale / 8, old.quantization.zero_point)
    layer.outputs[0] = reader.inputs[0] = replace(old, quantization=scaled)
    bias = reader.inputs[2]
    reader.inputs[2] = replace(
        with_values(bias, bias.data * 8), quantization=lt.Quantization(bias.quantization.scale / 8)
    )
