"""Rewrites on generated layers: none may raise, and only what means the same is taken."""

import random

import numpy as np
import pytest

import layertap as lt
from layertap.commands.fix.choosing import example
from layertap.generators.tflite import CASES, Maker
from layertap.rewrites.apply import applied, is_equivalent
from layertap.rewrites.site import REWRITES, Rewrite
from layertap.sweeping.screening import drawn

from helpers import run


def convolution(**options):
    build, weights = lt.Builder(), np.random.default_rng(0).normal(size=(3, 3, 3, 2)).astype("f")
    build.output(build.layer("CONV_2D", build.input("x", (1, 6, 6, 2)), weights, np.ones(3, "f"), name="y", **options))
    return build.graph()


WRONG = {
    "drops the activation": lambda site: site.again(site.inputs, fused_activation_function="NONE"),
    "has another shape": lambda site: site.again(site.inputs, padding="VALID"),
    "is right only for small values": lambda site: site.again(site.inputs, fused_activation_function="RELU"),
}


@pytest.mark.parametrize("words", WRONG)
def test_a_rewrite_that_means_something_else_is_refused(words):
    graph = convolution(fused_activation_function="RELU6")
    values = example(graph, {"x": np.zeros((1, 6, 6, 2), "f")})
    assert is_equivalent(applied(Rewrite(lambda site: site.again(site.inputs), "", ""), graph, "y", values))
    assert not is_equivalent(applied(Rewrite(WRONG[words], words, ""), graph, "y", values))


def test_every_rewrite_of_generated_layers_survives_its_file(tmp_path):
    used = set()
    for operator in sorted(CASES):
        made = Maker(operator, random.Random(operator).randint)
        if not made.graph.operations[-1].outputs:
            continue
        name, values = made.graph.operations[-1].outputs[0].name, example(made.graph, made.feeds)
        for rewrite in REWRITES:
            change = applied(rewrite, made.graph, name, values)
            if change and is_equivalent(change):
                used.add(rewrite)
                lt.save(change.graph, tmp_path / "m.circle")
                given, read = (
                    run(each, "reference", made.feeds) for each in (made.graph, lt.load(tmp_path / "m.circle"))
                )
                assert {key: each.shape for key, each in read.items()} == {
                    key: each.shape for key, each in given.items()
                }
                for key, right in given.items():
                    step = 1 if right.dtype.kind in "iu" else 1e-4 * np.abs(right[np.isfinite(right)]).max(initial=1)
                    np.testing.assert_allclose(
                        read[key] * 1.0, right * 1.0, atol=step, err_msg=f"{operator} {rewrite.words}"
                    )
    assert len(used) > 12


@pytest.mark.parametrize(
    ("function", "operators"),
    [
        ("fewer_axes", "ADD LESS LOGICAL_OR"),
        ("gather_without_batches", "GATHER"),
        ("split_as_slices", "SPLIT SPLIT_V"),
        ("flattened_softmax", "Softmax Hardmax"),
        ("two_at_a_time", "Max Mean"),
        ("bounded_input", "Tanh Softplus"),
        ("stated_crops", "ConvTranspose"),
        ("quotient_by_floor", "DIV"),
        ("unit_length", "L2_NORMALIZATION"),
        ("quotient_by_norm", "LpNormalization"),
        ("no_reduction", "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare ReduceMax"),
        ("flags_by_comparison", "Cast"),
        ("requantized_through_float", "QUANTIZE"),
        ("signals_in_rows", "DFT"),
        ("rotation", "com.microsoft.RotaryEmbedding"),
        ("multi_head_attention", "com.microsoft.MultiHeadAttention"),
        ("bias_for_each_text", "com.microsoft.MultiHeadAttention"),
        ("self_attention", "com.microsoft.Attention"),
        ("quantized_choice", "com.microsoft.QLinearWhere"),
        ("quantized_as_float", "com.microsoft.QLinearAveragePool com.microsoft.QLinearGlobalAveragePool"),
    ],
)
def test_it_is_equivalent_wherever_it_applies(function, operators):
    pytest.importorskip("onnx")
    from layertap.generators import onnx, tflite

    (rewrite,) = (each for each in REWRITES if each.function.__name__ == function)
    outcomes = []
    for made in (each for each in (*tflite.generators(), *onnx.generators()) if each.operator in operators.split()):
        for number in range(0 if made.chained or made.type not in ("float32", "bool", "int32", "uint8") else 40):
            case = drawn(made, 0, number)[0]
            graph, feeds = case.graph, dict(zip(case.graph.named_inputs(), case.inputs, strict=True))
            change = applied(rewrite, graph, graph.operations[-1].outputs[0].name, example(graph, feeds))
            outcomes += [is_equivalent(change)] if change else []
    assert outcomes and all(outcomes)


@pytest.mark.parametrize("operator", ["ConstantOfShape", "Expand", "SequenceEmpty", "SplitToSequence", "Range"])
def test_no_rewrite_raises_on_a_layer_without_ordinary_data(operator):
    pytest.importorskip("onnx")
    from layertap.generators import onnx

    made = [each for each in onnx.generators() if each.operator == operator and each.type in ("int64", "float32")]
    assert made
    for case in (drawn(each, 0, number)[0] for each in made for number in range(6)):
        graph = case.graph
        values = example(graph, dict(zip(graph.named_inputs(), case.inputs, strict=True)))
        (layer,) = (each for each in graph.operations if each.operator == operator)
        changes = [applied(rewrite, graph, layer.outputs[0].name, values) for rewrite in REWRITES]
        assert all(change.new for change in changes if change and is_equivalent(change))
