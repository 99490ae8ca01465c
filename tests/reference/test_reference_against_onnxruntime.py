"""Fused, quantized and signal operators against ONNX Runtime's own kernels, over their options."""

import functools

import numpy as np
import pytest

import layertap as lt
from layertap.judging.measure import measure
from layertap.reference import Evaluator, Unknown

onnx, ort = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

from layertap.generators import onnx as generators  # noqa: E402
from layertap.generators.choices import seeded  # noqa: E402

from known_faults import known_fault_of_node  # noqa: E402

MS = "com.microsoft."
GENERATORS = generators.GENERATORS


def drawn(operator, seed, *arguments, **keywords):
    return generators.Node(operator, seeded(seed), *arguments, **keywords)


def proto(node):
    return node.model().proto(node.given_outputs)


def run(node, threads=1):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    return ort.InferenceSession(proto(node).SerializeToString(), options).run(None, node.feeds)


@pytest.fixture
def judge(tmp_path):
    def measures(node, outputs):
        """How each of `outputs` compares with what the node should give."""
        onnx.save(proto(node), tmp_path / "node.onnx")
        graph = lt.load(tmp_path / "node.onnx")
        values = {tensor: node.feeds[tensor.name] for tensor in graph.inputs}
        values |= dict(zip(graph.outputs, outputs, strict=True))
        assert [tensor.dtype for tensor in graph.outputs] == [output.dtype.name for output in outputs], node
        expected = [
            output for output in Evaluator().expect(graph.operations[0], values, values) if output.tensor in values
        ]
        assert len(expected) == len(outputs), node
        return [measure(output, values[output.tensor], output.allowance) for output in expected]

    return measures


@pytest.mark.parametrize("operator", sorted(GENERATORS))
def test_onnx_runtime_is_within_the_allowance(operator, judge):
    for seed in range(60 if "Attention" in operator else 20):
        is_half = seed % 3 == 2 and "float16" in GENERATORS[operator][1]
        node = drawn(operator, seed, "float16" if is_half else "float32")
        for result in () if known_fault_of_node(node) else judge(node, run(node, threads=1 + seed % 2)):
            assert not result.wrong, (seed, node, result)


@pytest.mark.parametrize("operator", sorted(GENERATORS))
def test_a_dead_or_shuffled_output_or_other_weights_fail(operator, judge):
    tried = 0
    for seed in range(8):
        node = drawn(operator, seed)
        first, *rest = run(node)
        if known_fault_of_node(node):
            tried += 1
            continue
        if judge(node, [first + 1, *rest])[0].undefined > first.size // 2 or not first.any():
            continue
        wrong = [np.zeros_like(first), node.random.permutation(first.reshape(-1)).reshape(first.shape)]
        if node.gain and not node.omitted_outputs:
            other = drawn(operator, seed)
            given = other.feeds if other.gain in other.feeds else other.constants
            given[other.gain] = np.asarray(given[other.gain] * np.float32(1.05))
            wrong.append(run(other)[0])
        for values in wrong:
            # A mask may hide all that the other weights change.
            assert np.array_equal(values, first) or judge(node, [values, *rest])[0].wrong, (seed, node)
        tried += 1
    assert tried > 4


def first_node(operator, wanted):
    return next(node for node in (drawn(operator, seed) for seed in range(999)) if wanted(node))


def node_of(operator, *inputs, outputs=1, **options):
    def fill(node):
        node.options = options
        for values in inputs:
            node.feed(values)
        return outputs

    return drawn(operator, 0, filler=fill)


@pytest.fixture
def floats():
    return functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)


# ONNX Runtime has the next options only on GPUs. Its CPU kernels for their parts stand in.


def test_attention_with_rotary_positions_is_its_parts(judge, floats):
    x, weights, bias = floats((2, 9, 16)), floats((16, 192)) / 4, floats(192)
    angles = np.float32(np.arange(9)[:, None] * 10000.0 ** -(np.arange(16) / 16))
    q, k, v = np.split(x @ weights + bias, 3, -1)
    tables = np.zeros(1, np.int64), np.cos(angles), np.sin(angles)
    q, k = (run(node_of(f"{MS}RotaryEmbedding", part, *tables))[0] for part in (q, k))
    parts = run(node_of(f"{MS}MultiHeadAttention", q, k, v, num_heads=2))
    assert not judge(node_of(f"{MS}Attention", x, weights, bias, num_heads=2, do_rotary=1), parts)[0].wrong


def test_attention_with_a_shared_buffer_is_one_with_a_growing_cache(judge, floats):
    operands, buffer = (floats((1, 1, 8)), floats((8, 48)), floats(48), None), floats((2, 1, 2, 9, 8))
    y, present = run(node_of(f"{MS}Attention", *operands, buffer[..., :4, :].copy(), outputs=2, num_heads=2))
    used, options = np.array([4], np.int32), {"num_heads": 2, "past_present_share_buffer": 1}
    node = node_of(f"{MS}Attention", *operands, buffer, None, used, outputs=2, **options)
    results = judge(node, [y, np.concatenate([present, buffer[..., 5:, :]], 3)])
    assert [(result.wrong, result.undefined) for result in results] == [(0, 0), (0, 2 * 2 * 4 * 8)]


def test_grouped_attention_with_normalized_heads_is_its_parts(judge, floats):
    q, k, v, scales = floats((1, 5, 32)), floats((1, 5, 16)), floats((1, 5, 16)), floats((2, 16))
    rest, options = (None, None, np.array([4], np.int32), np.array(5, np.int32)), {"num_heads": 2, "kv_num_heads": 1}
    normal = [
        run(node_of("RMSNormalization", x.reshape(-1, 16), scale, epsilon=0.1))[0].reshape(x.shape)
        for x, scale in zip((q, k), scales, strict=True)
    ]
    parts = run(node_of(f"{MS}GroupQueryAttention", *normal, v, *rest, outputs=3, **options))
    inputs = q, k, v, *rest, *[None] * 7, *scales
    node = node_of(f"{MS}GroupQueryAttention", *inputs, outputs=3, qk_norm_epsilon=0.1, **options)
    assert not any(result.wrong for result in judge(node, parts))


def test_grouped_attention_on_another_layers_cache(judge, floats):
    nothing, lengths = floats((1, 0, 16)), (np.array([5], np.int32), np.array(6, np.int32))
    inputs = floats((1, 1, 32)), nothing, nothing, floats((1, 1, 6, 16)), floats((1, 1, 6, 16)), *lengths
    node = node_of(f"{MS}GroupQueryAttention", *inputs, outputs=3, num_heads=2, kv_num_heads=1)
    assert not any(result.wrong for result in judge(node, run(node)))


def test_operators_that_only_gpus_have_are_their_parts(judge, floats):
    def standard(operator, *inputs, **options):
        return run(node_of(operator, *inputs, **options))[0]

    def holds(operator, inputs, y, **options):
        node = node_of(MS + operator, *inputs, **options)
        return not judge(node, [y])[0].wrong and judge(node, [np.zeros_like(y)])[0].wrong

    x, skip, w, bias, scale = floats((2, 5, 8)), floats((2, 5, 8)), floats((8, 8)), floats(8), floats(8)
    assert holds("BiasAdd", (x, bias, skip), x + bias + skip)
    assert holds("GemmFastGelu", (x, w, bias), standard(f"{MS}FastGelu", x @ w, bias))
    assert holds("BiasSplitGelu", (x, bias), (x + bias)[..., :4] * standard("Gelu", (x + bias)[..., 4:]))
    assert holds("BiasSoftmax", (x, skip[:, :1]), standard("Softmax", x + skip[:, :1]), axis=2, is_inner_broadcast=1)
    assert holds("BiasSoftmax", (x, skip[:1]), standard("Softmax", x + skip[:1]), axis=2, is_inner_broadcast=0)
    image, filters = floats((2, 8, 5, 6)), floats((4, 8, 3, 2))
    last = functools.partial(np.moveaxis, source=1, destination=-1)
    y = standard("Conv", image, filters, strides=(2, 1))
    assert holds("NhwcConv", (last(image), last(filters)), last(y), strides=(2, 1))
    y = standard("GroupNormalization", image, scale, bias, num_groups=2)
    assert holds("GroupNorm", (image, scale, bias), y, groups=2, activation=0, channels_last=0)
    assert holds("GroupNorm", (last(image), scale, bias), last(y * standard("Sigmoid", y)), groups=2, activation=1)
    assert holds("SkipGroupNorm", (last(image) - x[:, :1, None], scale, bias, x[:, 0]), last(y), groups=2, activation=0)


@pytest.mark.parametrize(
    ("operator", "option"),
    [
        ("GroupQueryAttention", {"sliding_window_cache": 1}),
        ("GroupQueryAttention", {"an_option_of_tomorrow": 1}),
        ("QAttention", {"do_rotary": 1}),
        ("MatMulNBits", {"weight_prepacked": 1}),
        ("MatMulNBits", {"bits": 3}),
        ("RotaryEmbedding", {"scale": 2.0}),
    ],
)
def test_an_option_that_the_reference_lacks_is_unknown(operator, option, judge):
    node = drawn(MS + operator, 0)
    outputs = run(node)
    node.options |= option
    with pytest.raises(Unknown):
        judge(node, outputs)


def test_a_large_low_bit_product_is_computed_in_slices(tmp_path, backend, monkeypatch):
    monkeypatch.setattr("layertap.reference.slicing.MOST_WEIGHTS", 200)
    for seed in range(8):
        node = drawn(f"{MS}MatMulNBits", seed)
        node.options["accuracy_level"] = 4 * (seed % 2)
        onnx.save(proto(node), tmp_path / "node.onnx")
        assert lt.check(
            tmp_path / "node.onnx", backend("onnxruntime"), node.feeds
        ).verdict == "ok" or known_fault_of_node(node), node


@pytest.mark.parametrize("operator", ["LSTM", "GRU", f"{MS}DynamicQuantizeLSTM"])
def test_the_bound_of_a_long_sequence_stays_tight(operator, judge):
    for has_output in (True, False):
        node = first_node(operator, lambda node: "x4" not in node.feeds and node.options["hidden_size"] > 4)
        node.outputs[0] = "y0" if has_output else ""
        node.feeds["x0"] = node.floats(300, *node.feeds["x0"].shape[1:])
        outputs = run(node)
        assert not any(result.wrong for result in judge(node, outputs))
        assert judge(node, [*outputs[:-1], np.zeros_like(outputs[-1])])[-1].wrong


def test_output_types_are_those_of_onnx_runtimes_schemas():
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    from layertap.models.onnx.inference import OUTPUT_TYPES

    for schema in get_all_operator_schema():
        if schema.domain == "com.microsoft":
            allowed = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}
            for kind, output in zip(OUTPUT_TYPES.get(schema.name, ()), schema.outputs, strict=False):
                if isinstance(kind, str):
                    assert f"tensor({kind.replace('float32', 'float')})" in allowed.get(
                        output.typeStr, [output.typeStr]
                    )
                else:
                    assert schema.inputs[kind].typeStr == output.typeStr, schema.name


def test_a_long_signal_is_convolved_tap_by_tap(judge, floats):
    node = node_of("Conv", floats((2, 32, 70)), floats((5, 32, 3)), floats(5), dilations=[4], pads=[3, 6])
    assert not judge(node, run(node))[0].wrong


# Two faults that the generators run into. In each, ONNX Runtime itself gives the right value when asked another way.


def test_packed_zero_points_that_are_lost_with_group_indices_are_a_fault(judge, floats):
    weights = np.random.default_rng(0).integers(0, 256, (8, 2, 8), np.uint8)
    operands = floats((1, 32)), weights, np.abs(floats((8, 2))), np.full((8, 1), 0x3D, np.uint8)
    options = {"K": 32, "N": 8, "block_size": 16, "bits": 4}
    in_order = np.arange(32, dtype=np.int32) // 16
    node = node_of(f"{MS}MatMulNBits", *operands, in_order, **options)
    assert not judge(node, run(node_of(f"{MS}MatMulNBits", *operands, **options)))[0].wrong
    assert judge(node, run(node))[0].wrong


def test_a_lone_causal_query_that_sees_later_keys_is_a_fault(judge, floats):
    operands = floats((1, 1, 1, 8)), floats((1, 1, 4, 8)), floats((1, 1, 4, 8))
    past = floats((1, 1, 5, 8)), floats((1, 1, 5, 8))
    node = node_of("Attention", *operands, None, *past, outputs=3, is_causal=1)
    masked = node_of("Attention", *operands, np.arange(9)[None] <= 5, *past, outputs=3)
    assert not judge(node, run(masked))[0].wrong
    assert judge(node, run(node))[0].wrong
