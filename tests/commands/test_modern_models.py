"""Transformers and speech models, which `.ci/modern` downloads."""

import pytest

import layertap as lt
from layertap.report.terminal.check import render

from helpers import planted

MINILMS = ["minilm", "minilm_dynamic", "minilm_qdq", "minilm_4bit", "minilm_fused", "minilm_fp16"]
SPEECH = [pytest.param(name, marks=pytest.mark.full) for name in ("piper", "kokoro")]


@pytest.mark.parametrize("name", [*MINILMS, *SPEECH])
def test_every_layer_is_judged_exactly_and_is_right(modern, backend, name):
    path, feeds = modern(name)
    result = lt.check(path, backend("onnxruntime"), feeds, strict=True)
    assert result.verdict == "ok", render(result)
    assert {layer.judged_by for layer in result.layers} == {"reference"}


def over_the_queries(graph, layer):
    layer.options["axis"] = 2


def scaled_2_percent_high(graph, layer):
    layer.options["scale"] = 1.02 * 32**-0.5


def causal(graph, layer):
    layer.options["unidirectional"] = 1


@pytest.mark.parametrize(
    ("name", "operator", "fault"),
    [
        ("minilm", "Softmax", over_the_queries),
        ("minilm_dynamic", "Softmax", over_the_queries),
        ("minilm_fused", "com.microsoft.Attention", scaled_2_percent_high),
        ("minilm_fp16", "com.microsoft.Attention", scaled_2_percent_high),
        ("minilm_fp16", "com.microsoft.Attention", causal),
    ],
)
def test_a_fault_in_an_attention_layer_is_named(modern, backend, name, operator, fault):
    path, feeds = modern(name)
    graph = lt.load(path)
    layer = [layer for layer in graph.operations if layer.operator == operator][2]
    result = lt.check(graph, planted(backend("onnxruntime"), {layer.outputs[0].name: fault}), feeds)
    assert [(finding.kind, finding.layers) for finding in result.findings] == [("kernel", [layer.index])]
