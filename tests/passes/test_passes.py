"""Each pass, by the layers before and after; and that simplifying keeps results."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layertap as lt
from layertap.passes.add_debug import add_debug
from layertap.passes.cancel_inverse_conversions import cancel_inverse_conversions
from layertap.passes.cancel_inverse_permutes import cancel_inverse_permutes
from layertap.passes.fold_pad import fold_pad
from layertap.passes.merge_reshapes import merge_reshapes
from layertap.passes.move_permutes_up import move_permutes_up
from layertap.passes.permute_as_reshape import permute_as_reshape
from layertap.passes.runner import run_passes
from layertap.passes.simplify import simplify
from layertap.passes.squash_siblings import squash_siblings

from helpers import run


def built(compute, shape=(2, 3, 4), **keywords):
    build = lt.Builder()
    results = compute(build.layer, build.input("x", shape, **keywords))
    for position, result in enumerate(results if isinstance(results, list) else [results]):
        build.output(result, f"y{position}")
    return build.graph()


def after(rewrite, graph, backend="reference"):
    """The names of the layers that a pass leaves. The results must not change."""
    x = graph.inputs[0]
    feeds = {"x": x.stored(np.random.default_rng(0).normal(size=x.shape))}
    rewritten = graph.copy()
    run_passes(rewritten, rewrite)
    np.testing.assert_equal(run(rewritten, backend, feeds), run(graph, backend, feeds))
    return [layer.name for layer in rewritten.operations]


def test_debug_layers_follow_input_and_floor_once():
    graph = built(lambda layer, x: layer("FLOOR", x))
    assert add_debug(graph) and not add_debug(graph)
    assert [layer.operator for layer in graph.layers] == ["Input", "Debug", "FLOOR", "Debug", "Output"]


def test_equal_siblings_are_squashed():
    orders = {"a": [1, 0, 2], "b": [1, 0, 2], "c": [2, 1, 0]}
    graph = built(
        lambda layer, x: (
            [layer("TRANSPOSE", x, order, name=name) for name, order in orders.items()]
            + [layer("RESHAPE", x, shape, name=name) for name, shape in {"d": [24], "e": [-1], "f": [3, 2, 4]}.items()]
        )
    )
    assert after(squash_siblings, graph) == ["a", "c", "d", "f"]


@pytest.mark.parametrize(
    ("second", "shared_first", "left"),
    [([2, 0, 1], False, []), ([2, 0, 1], True, ["a"]), ([1, 2, 0], False, ["a", "b"])],
)
def test_inverse_permutes_cancel(second, shared_first, left):
    def compute(layer, x):
        first = layer("TRANSPOSE", x, [1, 2, 0], name="a")
        return [layer("TRANSPOSE", first, second, name="b"), *[first] * shared_first]

    assert after(cancel_inverse_permutes, built(compute)) == left


def test_a_permute_moves_up_through_elementwise_layers_and_into_constants():
    def compute(layer, x):
        y = layer(
            "MUL", layer("FLOOR", layer("SOFTMAX", x, name="stop"), name="floor"), np.float32([1, 2, 3, 4]), name="mul"
        )
        return layer("TRANSPOSE", y, [2, 0, 1], name="p")

    names = after(move_permutes_up, built(compute))
    assert names[1].startswith("moved_up-p") and names[:1] + names[2:] == ["stop", "floor", "mul"]


def test_a_permute_stays_behind_a_layer_with_another_reader():
    graph = built(lambda layer, x: [y := layer("ABS", x, name="abs"), layer("TRANSPOSE", y, [2, 0, 1], name="p")])
    assert after(move_permutes_up, graph) == ["abs", "p"]


@pytest.mark.parametrize(("order", "left"), [([1, 0, 2], "as_reshape-p"), ([2, 1, 0], "p")])
def test_a_permute_of_unit_axes_is_a_reshape(order, left):
    assert after(permute_as_reshape, built(lambda layer, x: layer("TRANSPOSE", x, order, name="p"), (1, 3, 4))) == [
        left
    ]


@pytest.mark.parametrize(("last", "left"), [([4, 6], ["merged-a-with-b"]), ([2, 3, 4], [])])
def test_reshapes_merge(last, left):
    assert (
        after(
            merge_reshapes,
            built(lambda layer, x: layer("RESHAPE", layer("RESHAPE", x, [24], name="a"), last, name="b")),
        )
        == left
    )


@pytest.mark.parametrize(
    ("operator", "stride", "amounts", "fill", "folds"),
    [
        ("CONV_2D", 1, [1, 1], 0.0, True),
        ("CONV_2D", 2, [0, 1], 0.0, True),
        ("CONV_2D", 2, [1, 1], 0.0, False),
        ("CONV_2D", 1, [1, 1], 1.0, False),
        ("MAX_POOL_2D", 1, [1, 1], -np.inf, True),
        ("MAX_POOL_2D", 1, [1, 1], 0.0, False),
        ("AVERAGE_POOL_2D", 1, [1, 1], 0.0, False),
    ],
)
def test_a_pad_folds_only_where_it_is_neutral_and_equals_same(operator, stride, amounts, fill, folds):
    def compute(layer, x):
        padded = layer("PADV2", x, [[0, 0], amounts, amounts, [0, 0]], fill, name="pad")
        rest = [np.ones((2, 3, 3, 2), np.float32), np.zeros(2, np.float32)] if operator == "CONV_2D" else []
        sizes = {} if rest else {"filter_width": 3, "filter_height": 3}
        return layer(operator, padded, *rest, name="op", padding="VALID", stride_w=stride, stride_h=stride, **sizes)

    assert after(fold_pad, built(compute, (1, 6, 6, 2))) == (["folded-pad-into-op"] if folds else ["pad", "op"])


@pytest.mark.parametrize(("outer", "inner", "left"), [("float16", "float32", []), ("float32", "float16", ["a", "b"])])
def test_only_a_widening_then_its_narrowing_cancels(outer, inner, left):
    graph = built(
        lambda layer, x: layer("CAST", layer("CAST", x, dtype=inner, name="a"), dtype=outer, name="b"), dtype=outer
    )
    assert after(cancel_inverse_conversions, graph) == left


@pytest.mark.parametrize(("order", "convention"), [([3, 0, 1, 2], "numpy"), ([1, 2, 3, 0], "armnn")])
def test_permute_takes_the_scales_along(order, convention):
    values = np.random.default_rng(0).integers(-99, 99, (1, 2, 3, 4))
    weights = lt.Builder().constant(values, "int8", lt.Quantization([1, 2, 3, 4], [0, 1, 0, 1], axis=3))
    moved = lt.permute(weights, order, convention)
    assert (moved.shape, moved.quantization.axis) == ((4, 1, 2, 3), 0)
    np.testing.assert_array_equal(moved.real(moved.data), weights.real(weights.data).transpose(3, 0, 1, 2))


@st.composite
def tangles(draw):
    """Graphs of what the simplifying passes rewrite."""
    build, quantized = lt.Builder(), draw(st.booleans())
    shape = draw(st.lists(st.integers(1, 3), min_size=4, max_size=4))
    pool = [build.input("x", shape, *(("int8", lt.Quantization(0.05, 3)) if quantized else ()))]
    for _ in range(draw(st.integers(2, 9))):
        x = draw(st.sampled_from(pool[-2:]))
        kind = draw(st.sampled_from(["permute", "permute", "permute", "reshape", "relu", "add", "constant", "pad"]))
        if kind == "permute":
            y = build.layer("TRANSPOSE", x, draw(st.sampled_from([[0, 3, 1, 2], [0, 2, 3, 1], [1, 0, 2, 3]])))
        elif kind == "reshape":
            y = build.layer("RESHAPE", x, draw(st.permutations(x.shape)))
        elif kind == "relu":
            y = build.layer("RELU", x)
        elif kind == "add":
            y = build.layer("ADD", x, draw(st.sampled_from([each for each in pool if each.shape == x.shape])))
        elif kind == "constant":
            y = build.layer("SUB", x, build.constant(np.linspace(-1, 1, x.shape[-1]), x.dtype, x.quantization))
        else:
            padded = build.layer("PAD", x, [[0, 0], [1, 1], [1, draw(st.integers(1, 2))], [0, 0]])
            one = lt.Quantization(1 / 64) if quantized else None
            weights = build.constant(np.linspace(-1, 1, 9 * x.shape[-1]).reshape(1, 3, 3, -1), x.dtype, one)
            bias = build.constant(
                np.zeros(x.shape[-1]), *(("int32", lt.Quantization(0.05 / 64)) if quantized else ("float32",))
            )
            y = build.layer("DEPTHWISE_CONV_2D", padded, weights, bias, padding="VALID")
        pool.append(y)
    for position, result in enumerate({pool[-1]: 0, draw(st.sampled_from(pool[1:])): 0}):
        build.output(result, f"y{position}")
    return build.graph()


def test_simplifying_keeps_results_on_a_real_runtime(backend):
    shrunk = []

    @settings(max_examples=150)
    @given(tangles())
    def keeps(graph):
        shrunk.append(len(after(simplify, graph, backend("litert-ref"))) < len(graph.operations))

    keeps()
    assert sum(shrunk) > len(shrunk) / 3


def test_simplify_reaches_what_arm_nn_does_to_its_sample(shared, backend):
    graph = lt.load(shared / "samples/armnn/rewrites_float/model.tflite")
    options = lt.OptimizerOptions(simplify=True)
    left = {tensor.name for tensor in lt.optimize(graph, ["reference"], options).graph.producers()}
    assert {tensor.name for tensor in graph.producers()} - left == {"pad/out", "t1/out", "t2/out", "r1/out"}
