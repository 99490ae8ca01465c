"""`fix` for a runtime's faults. A fixed model is run on the real runtime, beside an exact run of the given one."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import layertap as lt
from layertap.backends.builtin.reference import Reference
from layertap.backends.planted import Planted

from helpers import corpus, dropped_activation, run

LIVE = {
    "armnn-grouped-conv": "armnn",
    "armnn-int8-pad-zero-point": "armnn",
    "litert-ref-int8-bilinear-drift": "litert-ref",
    "openvino-resize-antialias": "openvino",
    "openvino-transpose-conv-activation": "openvino",
    "ort-maxpool-dilated-same": "onnxruntime",
    "ort-transpose-matvec-fusion": "onnxruntime",
    "tflm-space-to-batch-padding": "tflm",
}


def case(shared, name):
    folder = shared / "faults" / name
    return next(folder.glob("model.*")), folder / "inputs.npz"


def interface(graph):
    tensors = (*graph.named_inputs().items(), *graph.named_outputs().items())
    return [(name, tensor.dtype, tensor.shape, tensor.quantization) for name, tensor in tensors]


@pytest.mark.parametrize("name", LIVE)
def test_a_real_fault_is_cured(shared, backend, tmp_path, name):
    (model, inputs), suspect = case(shared, name), backend(LIVE[name])
    options = {"backend_options": {"precision": "f32"} if LIVE[name] == "openvino" else {}}
    result = lt.fix(model, None, inputs, tmp_path / model.name, suspect, **options)
    assert (result.verdict, result.faults_before, result.faults_after, result.proved) == ("fixed", 1, 0, True)
    assert result.after.bytes == (tmp_path / model.name).stat().st_size and result.after.seconds > 0
    # On data that it was not fixed with.
    assert lt.check(result.output, suspect, seed=5, **options).verdict == "ok"
    given, fixed, feeds = lt.load(model), lt.load(result.output), dict(np.load(inputs))
    assert interface(fixed) == interface(given)
    for right, same in zip(*(run(each, "reference", feeds).values() for each in (given, fixed)), strict=True):
        assert np.abs(right * 1.0 - same).max() <= (1e-5 if right.dtype.kind == "f" else 2)


def test_a_fusion_of_an_older_runtime_gets_a_barrier(shared, old_onnxruntime, tmp_path):
    model, inputs = case(shared, "ort-pad-maxpool-fusion")
    assert lt.fix(model, None, inputs, tmp_path / "out.onnx", python=old_onnxruntime).verdict == "fixed"


def test_the_last_line_of_a_report_is_a_command_that_works(shared, cli, tmp_path):
    model, inputs = case(shared, "litert-ref-int8-bilinear-drift")
    shutil.copy(model, tmp_path / "-my model; $(x).tflite")
    shown = cli("check", "-i", inputs, "-b", "litert-ref", "--", "-my model; $(x).tflite", status=1).stdout
    program, *arguments = shlex.split(shown.splitlines()[-1])
    assert shown.splitlines()[-2].startswith("Next") and program == "layertap"
    assert "RESIZE_BILINEAR" in cli(*arguments, status=0).stdout
    healthy = cli("check", "-i", inputs, "-b", "litert-ref", "--", "-my model; $(x).fixed.tflite", status=0)
    assert "Next:" not in healthy.stdout


def test_from_a_dump_the_rewrite_is_unproven_and_turns_out_right(shared, cli, backend, tmp_path):
    model, inputs = case(shared, "openvino-transpose-conv-activation")
    arguments = "fix", model, "-i", inputs, "--observed", model.with_name("observed.npz"), "-o", "out.tflite"
    shown = cli(*arguments, "--json", "r.json", status=1).stdout
    result = json.loads((tmp_path / "r.json").read_text())
    assert (result["proved"], result["meets_target"], result["faults_after"]) == (False, False, None)
    assert "unproven" in shown.lower() and result["next_step"] in shown
    cli(*shlex.split(result["next_step"], comments=True)[1:], status=0)
    checked = lt.check(tmp_path / "probe.tflite", backend("openvino"), inputs, backend_options={"precision": "f32"})
    assert checked.verdict == "ok"


def test_a_healthy_model_is_left_alone(shared, cli, tmp_path):
    model, inputs = corpus(shared, "resnet8_int8")
    assert "No layer is wrong" in cli("fix", model, "-i", inputs, "-o", "out.tflite", status=3).stdout
    assert not list(tmp_path.iterdir())


def suspect(operators, damage):
    def edit(graph):
        for layer in (each for each in graph.operations if each.operator in operators.split()):
            damage(graph, layer)

    planted = Planted(Reference(), edit)
    planted.name = "xnnpack"
    return planted


def test_a_rewrite_that_is_wrong_there_too_is_passed_over(tmp_path):
    def damage(graph, layer):
        if layer.operator == "ADD":
            dropped_activation(graph, layer)
        else:
            layer.operator = "ABS"

    build = lt.Builder()
    build.output(build.layer("ADD", build.input("x", (None, 40)), 0.25, fused_activation_function="RELU"))
    result = lt.fix(build.graph(), None, None, tmp_path / "out.tflite", suspect("ADD RELU", damage))
    assert result.verdict == "fixed" and not result.interface_changes
    assert [layer.operator for layer in lt.load(result.output).operations] == ["ADD", "MAXIMUM"]
    x = np.linspace(-1, 1, 120, dtype="f").reshape(3, 40)
    assert np.array_equal(*run(lt.load(result.output), "litert", {"x": x}).values(), np.maximum(x + 0.25, 0))


def test_a_layer_with_no_other_form_is_named_and_nothing_is_written(tmp_path):
    build = lt.Builder()
    build.output(build.layer("SIN", build.input("x", (1, 40)), name="wave"))
    wrong = suspect("SIN", lambda graph, layer: setattr(layer, "operator", "COS"))
    result = lt.fix(build.graph(), None, None, tmp_path / "out.tflite", wrong)
    assert (result.verdict, result.output, result.faults_after) == ("unchanged", None, 1)
    assert "SIN (wave)" in result.reason and not list(tmp_path.iterdir())


def test_integer_only_adds_no_float(shared, backend, tmp_path):
    model, inputs = case(shared, "litert-ref-int8-bilinear-drift")
    result = lt.fix(model, None, inputs, tmp_path / "out.tflite", backend("litert-ref"), integer_only=True)
    assert result.verdict == "unchanged" and "RESIZE_BILINEAR" in result.reason


@pytest.mark.parametrize(("stride", "is_general"), [(1, True), (2, False)])
def test_padding_that_depends_on_a_dynamic_size_is_said_to(backend, tmp_path, stride, is_general):
    onnx_models = pytest.importorskip("onnx_models")
    text = f"""(float[1,2,n] x) => (float[1,2,m] y) {{
        y = MaxPool <auto_pad = "SAME_UPPER", kernel_shape = [3], dilations = [2], strides = [{stride}]> (x) }}"""
    model, suspect = onnx_models.save(tmp_path / "m.onnx", text), backend("onnxruntime")
    result = lt.fix(model, None, onnx_models.floats(1, 2, 20), tmp_path / "out.onnx", suspect)
    assert result.verdict == "fixed" and bool(result.interface_changes) != is_general
    other = {"x": onnx_models.floats(1, 2, 31)}
    right, seen = run(lt.load(model), "reference", other)["y"], run(lt.load(result.output), "onnxruntime", other)["y"]
    assert np.array_equal(right, seen) == is_general


def test_fused_transformer_layers_are_written_out_for_texts_of_any_length(backend, tmp_path):
    """OpenVINO turns a whole head where only a part should, and ignores `mask_filter_value`."""
    onnx_models = pytest.importorskip("onnx_models")
    text = """(float[b,n,16] x, int64[1] first, int32[b] lengths) => (float[b,n,16] y) {
        turned = com.microsoft.RotaryEmbedding <num_heads = 2, rotary_embedding_dim = 4, interleaved = 0>
            (x, first, cos, sin)
        y = com.microsoft.Attention <num_heads = 2, mask_filter_value = -2.0> (turned, weights, bias, lengths)
    }"""
    angles = onnx_models.floats(30, 2) * 4
    projection = {"weights": onnx_models.floats(16, 48), "bias": onnx_models.floats(48)}
    model = onnx_models.save(tmp_path / "m.onnx", text, cos=np.cos(angles), sin=np.sin(angles), **projection)

    def feeds(batch, tokens):
        lengths = np.int32(tokens - 2 - np.arange(batch))
        return {"x": onnx_models.floats(batch, tokens, 16), "first": np.int64([3]), "lengths": lengths}

    options = {"backend_options": {"precision": "f32"}}
    result = lt.fix(model, None, feeds(1, 5), tmp_path / "out.onnx", backend("openvino"), **options)
    assert (result.faults_before, result.verdict) == (2, "fixed") and not result.interface_changes
    right, seen = (run(lt.load(each), "onnxruntime", feeds(3, 9))["y"] for each in (model, result.output))
    np.testing.assert_allclose(seen, right, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "operator", "probes"),
    [
        ("armnn", "RESIZE_NEAREST_NEIGHBOR", 30),
        ("onnxruntime", "Shrink", 20),
        pytest.param("onnxruntime", "ReduceSum", 150, marks=pytest.mark.full),
        pytest.param("openvino", "HardSigmoid", 40, marks=pytest.mark.full),
        pytest.param("openvino", "QLinearWhere", 10, marks=pytest.mark.full),
    ],
)
def test_what_a_sweep_finds_is_cured(backend, tmp_path, name, operator, probes):
    options = {"backend_options": {"precision": "f32"} if name == "openvino" else {}}
    found = lt.sweep(backend(name), operators=operator, probes=probes, seconds=40, output=tmp_path, **options).findings
    model = next(Path(found[0].folder).glob("model.*"))
    result = lt.fix(model, None, model.with_name("inputs.npz"), tmp_path / model.name, backend(name), **options)
    assert (result.faults_before, result.verdict) == (1, "fixed")
