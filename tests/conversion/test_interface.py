"""Inputs and outputs that differ in name, order and layout; and pairs that can't be judged."""

import numpy as np
import pytest

import layertap as lt
from layertap.report.terminal.diff import render

from helpers import float_cnn, run
from onnx_models import floats, save

WEIGHTS = {"w": floats(4, 4, 3, 3), "u": floats(4, 4, 3, 3, seed=1), "dense": floats(6, 64)}
BODY = "a = Conv(x, w) r = Relu(a) "


def pair(folder, source, converted, inputs=None, **constants):
    paths = [save(folder / f"{n}.onnx", text, **WEIGHTS | constants) for n, text in enumerate((source, converted))]
    return lt.diff(*paths, inputs)


def one(body, outputs="float[] y"):
    return f"(float[1,4,6,6] x) => ({outputs}) {{ {BODY} {body} }}"


def blamed(result):
    return [finding.tensors for finding in result.findings]


def in_tflite(flatten_in_order):
    """`one` with a dense layer at its end, channels-last."""
    build = lt.Builder()
    x = build.input("serving_default_x:0", (1, 6, 6, 4))
    weights, bias = WEIGHTS["w"].transpose(0, 2, 3, 1), np.zeros(4, np.float32)
    x = build.layer("CONV_2D", x, weights, bias, padding="VALID", fused_activation_function="RELU", name="conv")
    x = build.layer("TRANSPOSE", x, [0, 3, 1, 2], name="turned") if flatten_in_order else x
    x = build.layer("FULLY_CONNECTED", build.layer("RESHAPE", x, [1, 64], name="flat"), WEIGHTS["dense"], name="dense")
    build.output(build.layer("TANH", x, name="out"))
    return build.graph()


@pytest.mark.parametrize("ending", ["tflite", "circle"])
def test_flattening_in_the_wrong_layout_is_named_in_both_directions(tmp_path, ending):
    source = save(tmp_path / "a.onnx", one("f = Flatten(r) d = Gemm<transB=1>(f, dense) y = Tanh(d)"), **WEIGHTS)
    lt.save(in_tflite(True), right := tmp_path / f"right.{ending}")
    lt.save(in_tflite(False), wrong := tmp_path / f"wrong.{ending}")
    assert lt.diff(source, right).verdict == lt.diff(right, source).verdict == "ok"
    (finding,) = lt.diff(source, wrong).findings
    assert {"flat", "dense"} <= set(finding.tensors) and "order" in finding.cause
    (finding,) = lt.diff(wrong, source).findings
    assert {"f", "d"} <= set(finding.tensors) and "order" in finding.cause


def test_inputs_of_one_shape_are_paired_by_what_they_do(tmp_path):
    body = "=> (float[] y) {{ a = Conv({}, w) b = Conv({}, u) y = Sub(a, b) }}"
    source = "(float[1,4,6,6] left, float[1,4,6,6] right) " + body.format("left", "right")
    result = pair(tmp_path, source, "(float[1,4,6,6] p, float[1,4,6,6] q) " + body.format("q", "p"))
    assert (result.verdict, result.paired_inputs) == ("ok", {"p": "right", "q": "left"})
    swapped = "(float[1,4,6,6] left, float[1,4,6,6] right) " + body.format("right", "left")
    assert pair(tmp_path, source, swapped).verdict == "fault"


def test_an_input_as_deep_as_it_is_wide_finds_its_layout(tmp_path):
    source = save(tmp_path / "a.onnx", "(float[1,4,4,4] x) => (float[] y) { y = Conv(x, w) }", **WEIGHTS)
    build = lt.Builder()
    weights, bias = WEIGHTS["w"].transpose(0, 2, 3, 1), np.zeros(4, np.float32)
    build.output(build.layer("CONV_2D", build.input("x", (1, 4, 4, 4)), weights, bias, padding="VALID"))
    result = lt.diff(source, build.graph())
    assert result.verdict == "ok" and "transposed" in result.paired_inputs["x"]


def test_outputs_that_swapped_their_names_are_a_finding(tmp_path):
    outputs = "float[] boxes, float[] scores"
    source = one("boxes = Conv(r, u) scores = Conv(r, w)", outputs)
    assert pair(tmp_path, source, one("scores = Conv(r, u) boxes = Conv(r, w)", outputs)).verdict == "fault"
    renamed = pair(tmp_path, source, one("q = Conv(r, u) p = Conv(r, w)", "float[] p, float[] q"))
    assert (renamed.verdict, [each.source for each in renamed.outputs]) == ("ok", ["scores", "boxes"])


@pytest.mark.parametrize(
    ("source", "converted", "says"),
    [
        ("c = Conv(r, u) y = Softmax<axis=1>(c)", "y = Conv(r, u)", "Softmax is missing"),
        ("y = Conv(r, u)", "c = Conv(r, u) y = Softmax<axis=1>(c)", "Softmax is a step"),
        ("y = Conv(r, u)", "c = Conv(r, u) y = Transpose<perm=[0,1,3,2]>(c)", "order"),
    ],
)
def test_a_fault_at_the_very_end_is_named(tmp_path, source, converted, says):
    (finding,) = pair(tmp_path, one(source), one(converted)).findings
    assert "y" in finding.tensors and says in finding.cause


def test_a_reshape_in_place_of_a_transposition_is_no_layout(tmp_path):
    converted = one("c = Conv(r, u) y = Reshape(c, shape)")
    assert pair(tmp_path, one("y = Conv(r, u)"), converted, shape=np.array([1, 2, 2, 4])).verdict == "fault"


def test_a_lost_output_is_not_ok(tmp_path):
    result = pair(tmp_path, one("y = Conv(r, u) z = Conv(r, w)", "float[] y, float[] z"), one("y = Conv(r, u)"))
    assert result.verdict == "incomplete" and "source's 'z'" in render(result)


def test_a_layer_that_the_reference_lacks_is_run_by_a_runtime_and_never_blamed(tmp_path, backend):
    backend("onnxruntime")
    body = "p = RoiAlign<output_height=3, output_width=3, spatial_scale={}>(r, boxes, batch) y = Conv(p, u)"
    constants = {"boxes": np.float32([[0, 0, 3, 3]]), "batch": np.array([0])}
    same, other = (pair(tmp_path, one(body.format(1.0)), one(body.format(scale)), **constants) for scale in (1.0, 0.5))
    assert same.verdict == "ok" and "lacks RoiAlign" in render(same)
    assert other.verdict == "incomplete" and [each.operator for each in other.layers if each.status == "unchecked"] == [
        "RoiAlign"
    ]


def test_what_follows_a_random_layer_is_not_called_fine(tmp_path):
    text = one("n = RandomNormalLike(r) s = Add(r, n) y = Conv(s, u)")
    result = pair(tmp_path, text, text)
    assert result.verdict == "incomplete" and "random" in render(result)


def test_a_dump_of_only_the_ends_gives_a_large_region(tmp_path):
    graph, sample = float_cnn(12), {"x": floats(1, 8, 8, 3)}
    (output,) = run(graph, "reference", sample).values()
    np.savez(tmp_path / "run.npz", image=sample["x"], output_0=output)
    assert lt.diff(tmp_path / "run.npz", graph).verdict == "ok"
    np.savez(tmp_path / "run.npz", image=sample["x"], output_0=output[:, ::-1] ** 2)
    result = lt.diff(tmp_path / "run.npz", graph)
    assert [each.kind for each in result.findings] == ["region"] and "region is large" in render(result)


def test_a_fault_that_only_a_later_sample_shows_is_found(tmp_path):
    samples = [{"x": floats(1, 4, 6, 6) * size} for size in (0.01, 5, 6)]
    ends = {"low": np.float32(0), "high": np.float32(6)}
    result = pair(tmp_path, one("c = Clip(r, low, high) y = Conv(c, u)"), one("y = Conv(r, u)"), samples, **ends)
    assert (result.samples, [each.sample for each in result.findings]) == (3, [1])


def test_unrelated_models_and_inputs_are_refused_with_both_shapes(cli, tmp_path):
    text = one("c = Conv(r, u) y = Tanh(c)")
    save(tmp_path / "a.onnx", text, **WEIGHTS)
    save(tmp_path / "b.onnx", text, w=floats(4, 4, 3, 3, seed=7), u=floats(4, 4, 3, 3, seed=8))
    said = cli("diff", "a.onnx", "b.onnx", status=2).stderr
    assert "unrelated" in said and said.count("[1, 4, 6, 6]") == 2
    lt.save(float_cnn(2), tmp_path / "c.tflite")
    said = cli("diff", "a.onnx", "c.tflite", status=2).stderr
    assert "[1, 4, 6, 6]" in said and "[1, 8, 8, 3]" in said
    np.savez(tmp_path / "empty.npz")
    (tmp_path / "model.pt").write_bytes(b"\x80\x02c")
    for source in ("empty.npz", "model.pt", "missing.onnx"):
        assert source in cli("diff", source, "a.onnx", status=2).stderr


@pytest.mark.parametrize(("folded", "verdict"), [("{-1, -2}", "ok"), ("{-1, -3}", "incomplete")])
def test_an_output_that_was_folded_into_a_constant(tmp_path, folded, verdict):
    outputs = "float[] r, float[2] anchors"
    source = one("c = Constant<value=float[2]{1, 2}>() anchors = Neg(c)", outputs)
    converted = one(f"anchors = Constant<value=float[2]{folded}>()", outputs)
    assert pair(tmp_path, source, converted).verdict == verdict
    assert pair(tmp_path, converted, source).verdict == verdict


@pytest.mark.parametrize("other", ["r", "a"])
def test_an_output_that_is_a_sequence_is_never_called_fine(tmp_path, other):
    source, converted = (one(f"y = SequenceConstruct(r, {name})", "seq(float[]) y") for name in ("r", other))
    assert pair(tmp_path, source, converted).verdict == "incomplete"
