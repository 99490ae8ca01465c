"""The reference behind a planted fault gives that fault, with its condition, and no other."""

from dataclasses import replace

import numpy as np
import pytest

import layertap as lt
from layertap.backends.builtin.reference import Reference
from layertap.backends.planted import Planted
from layertap.sweeping import inquiry, witnesses

from helpers import dropped_activation, with_values


def planted(operators, applies, damage):
    def edit(graph):
        for layer in graph.operations:
            if layer.operator in operators.split() and applies(layer):
                damage(graph, layer)

    return Planted(Reference(), edit)


def without_bias(graph, layer):
    bias = layer.inputs[2]
    layer.inputs[2] = with_values(bias, np.zeros_like(bias.data))


def is_pointwise_and_strided(layer):
    stride = max(layer.options["stride_h"], layer.options["stride_w"])
    return layer.inputs[0].dtype == "int8" and layer.inputs[1].shape[1:3] == (1, 1) and stride > 1


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_the_reference_itself_has_no_fault(format):
    pytest.importorskip("onnx")
    result = lt.sweep("reference", format=format, probes=2500 if format == "onnx" else 1500)
    assert (result.findings, result.crashes) == ([], [])
    assert not any(cell.unsupported for cell in result.table)
    assert sum(cell.right for cell in result.table) > 0.97 * result.tried


def test_a_narrow_fault_is_one_finding_with_its_condition():
    suspect = planted("CONV_2D", is_pointwise_and_strided, without_bias)
    result = lt.sweep(suspect, operators="CONV_2D,DEPTHWISE_CONV_2D", probes=700)
    (finding,) = result.findings
    assert (finding.operators, finding.types, finding.cause) == (["CONV_2D"], ["int8"], "skips the bias")
    assert finding.condition.startswith("int8, 1x1 kernel, stride above 1") and finding.probes > 1
    assert finding.smallest.startswith("CONV_2D(int8 [1, 1, 1, 1]")
    assert [(cell.operator, cell.type) for cell in result.table if cell.status != "right"] == [("CONV_2D", "int8")]


def with_noisy_weights(graph, layer):
    weights = layer.inputs[1]
    noise = np.random.default_rng(0).normal(0, 1, weights.shape).astype(np.float32)
    layer.inputs[1] = with_values(weights, weights.data + noise)


@pytest.mark.parametrize("seed", range(4))
def test_two_faults_of_one_operator_are_two_findings_although_neither_has_a_cause(seed):
    def applies(layer):
        options, (data, weights) = layer.options, layer.inputs[:2]
        is_odd = options["dilation_w_factor"] > 1 and options["padding"] == "SAME" and options["stride_h"] > 1
        is_deep = weights.shape[-1] >= 15
        return data.dtype == weights.dtype == "float32" and weights.constant and (is_odd or is_deep)

    result = lt.sweep(planted("CONV_2D", applies, with_noisy_weights), operators="CONV_2D", probes=600, seed=seed)
    deep, odd = sorted(result.findings, key=lambda each: "dilation" in each.condition)
    assert (deep.condition, deep.cause, odd.cause) == ("float32, last axis of input at least 15", None, None)
    assert all(word in odd.condition for word in ("dilation", "stride", "padding SAME"))


def test_a_small_missing_bias_is_no_fault_of_rounding_although_a_way_of_rounding_fits(monkeypatch):
    by_chance = []

    def heard(found, suspected):
        said = witnesses.testimony(found, suspected)
        if found.kind == "rounding":
            by_chance.append(said := replace(said, cause="truncates"))
        return said

    monkeypatch.setattr(inquiry, "testimony", heard)
    suspect = planted("FULLY_CONNECTED", lambda layer: layer.inputs[2], without_bias)
    result = lt.sweep(suspect, operators="FULLY_CONNECTED", probes=150)
    assert by_chance and [finding.cause for finding in result.findings] == ["skips the bias"]


def test_one_mistake_in_several_operators_is_one_finding_and_another_is_a_second():
    def damage(graph, layer):
        if layer.options["fused_activation_function"] == "RELU6":
            dropped_activation(graph, layer)
        elif layer.operator == "SUB" and layer.inputs[0].dtype == "int32":
            layer.inputs.reverse()

    result = lt.sweep(planted("ADD SUB MUL", bool, damage), operators="ADD,SUB,MUL", probes=700)
    found = {finding.cause.split(";")[0]: finding for finding in result.findings}
    assert len(result.findings) == 2 and found["swaps its operands"].types == ["int32"]
    skipped = found["skips the fused activation RELU6"]
    assert skipped.operators == ["ADD", "MUL", "SUB"] and "fused RELU6" in skipped.condition


def test_a_fault_that_taps_hide_is_a_fusion_of_just_its_layers():
    def edit(graph):
        producers, operators = graph.producers(), {layer.operator for layer in graph.operations}
        for layer in (each for each in graph.operations if "DequantizeLinear" not in operators):
            before = producers.get(layer.inputs[0])
            if (
                layer.operator == "Relu"
                and before
                and before.operator == "Gemm"
                and layer.inputs[0] not in graph.outputs
            ):
                layer.operator = "Identity"

    pytest.importorskip("onnx")
    result = lt.sweep(Planted(Reference(), edit), operators="Gemm", probes=1200)
    assert [(finding.kind, finding.operators) for finding in result.findings] == [("fusion", ["Gemm", "Relu"])]
    assert {cell.status for cell in result.table if not cell.chained and cell.type == "float32"} == {"right"}


def test_one_layer_in_float16_is_no_fault_of_its_chain_where_taps_are_refused():
    def edit(graph):
        read = {tensor for layer in graph.operations for tensor in layer.operands}
        if read.intersection(graph.outputs):
            raise lt.RuntimeFailure("reference", "refused", "no taps here")
        for layer in graph.operations:
            if layer.operator == "LOGISTIC" and layer.outputs[0].dtype == "float32":
                half = replace(layer.outputs[0], name=f"{layer.outputs[0].name}/half", dtype="float16")
                back = lt.Layer("DEQUANTIZE", [half], layer.outputs, name=half.name)
                layer.outputs = [half]
                graph.layers.insert(graph.layers.index(layer) + 1, back)

    result = lt.sweep(Planted(Reference(), edit), operators="LOGISTIC", probes=300)
    assert not result.findings and any(cell.chained and cell.right for cell in result.table)


@pytest.mark.parametrize("kind", ["refused", "crashed", "hung"])
def test_a_failure_is_no_finding_and_spoils_no_other_probe(kind):
    def fail(graph, layer):
        raise lt.RuntimeFailure("reference", kind, "no int16 here")

    result = lt.sweep(planted("ABS", lambda layer: layer.inputs[0].dtype == "int16", fail), operators="ABS", probes=60)
    statuses = {cell.type: cell.status for cell in result.table}
    assert statuses == {"float32": "right", "int8": "right", "int16": "unsupported" if kind == "refused" else "crashed"}
    assert not result.findings and result.verdict == ("ok" if kind == "refused" else "incomplete")
    assert [(each.kind, each.condition) for each in result.crashes] == [(kind, "int16")] * (kind != "refused")


def test_many_probes_share_one_load():
    loads = []
    result = lt.sweep(Planted(Reference(), loads.append), operators="SOFTMAX", probes=400)
    assert result.tried == 400 and len(loads) < 60


def test_ctrl_c_reports_what_was_found():
    def tell(doing):
        if " probes" in doing and int(doing.split()[1].replace(",", "")) > 100:
            raise KeyboardInterrupt

    suspect = planted("FULLY_CONNECTED", lambda layer: layer.inputs[2], without_bias)
    result = lt.sweep(suspect, operators="FULLY_CONNECTED", seconds=60, progress=tell)
    assert result.interrupted and result.tried < 200
    assert [finding.cause for finding in result.findings] == ["skips the bias"]


def test_a_model_is_probed_on_data_that_shows_what_its_own_hides():
    build = lt.Builder()
    x = build.layer("MUL", build.input("x", (1, 40)), 0.5)
    build.output(build.layer("TANH", build.layer("RELU6", x)))
    suspect = planted("RELU6", bool, lambda graph, layer: setattr(layer, "operator", "RELU"))
    suspect.name = "xnnpack"
    assert lt.check(build.graph(), suspect).verdict == "ok"
    result = lt.sweep(suspect, like=build.graph(), probes=200)
    assert [(each.operators, each.layers, each.cause.split(";")[0]) for each in result.findings] == [
        (["RELU6"], [1], "computes RELU instead")
    ]
