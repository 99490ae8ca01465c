"""Every claim of `fix` is measured again here, by the runtime alone."""

import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from quantizing import (
    first_output,
    plant,
    quantized_by_edge_quantizer,
    quantized_by_onnx_runtime,
    rescale_bias,
    samples_of,
    sqnr_db,
)

import layertap as lt
from layertap.models import save

from onnx_models import floats, onnx
from onnx_models import save as save_onnx
from processes import interruptible


def case(shared, name):
    folder = shared / ("faults" if name.startswith("quant-") else "cases/quant") / name
    return [next(folder.glob(pattern)) for pattern in ("model.*", "float.*", "inputs.*")]


def samples_in(data, twin):
    arrays, (name, first), *_ = np.load(data), *lt.load(twin).named_inputs().items()
    arrays = {name: arrays} if data.suffix == ".npy" else dict(arrays)
    stacked = next(iter(arrays.values())).ndim > len(first.shape)
    return samples_of({key: np.concatenate(each) if stacked else each for key, each in arrays.items()})


def ends(path):
    graph = lt.load(path)
    return [(each.name, each.dtype, each.shape, each.quantization) for each in (*graph.inputs, *graph.outputs)]


def pictures(count, size=16):
    return np.random.default_rng(0).random((count, size, size, 3), np.float32)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("bias-overflows-int32", "bias"),
        ("mask-erases-attention", "mask"),
        ("one-huge-channel", "weights"),
        ("pad-lowest-float", "mask"),
        ("quant-bias-scale", "bias"),
        ("quant-range-too-narrow", "range"),
    ],
)
def test_a_ruined_model_is_mended_and_stays_quantized(shared, tmp_path, name, kind):
    model, twin, data = case(shared, name)
    result = lt.fix(model, twin, data, out := tmp_path / model.name)
    kinds = {change.kind for change in result.changes}
    assert result.verdict == "fixed" and kind in kinds and not kinds & {"float", "16 bits"}
    assert out.stat().st_size == result.after.bytes <= 1.3 * model.stat().st_size + 1024
    assert ends(out) == ends(model)
    samples = samples_in(data, twin)
    if name.startswith("quant-"):
        samples = [{key: lt.load(model).inputs[0].real(values) for key, values in each.items()} for each in samples]
    assert sqnr_db(out, twin, samples) >= 20
    assert lt.quant(out, twin, data).verdict == "ok"


@pytest.mark.parametrize(
    ("name", "status", "says"),
    [
        ("dynamic-healthy", 3, "20 dB already"),
        ("dynamic-with-an-outlier", 0, "Keep the layer and its weights in float"),
        ("four-bit-weights", 0, "meets the target"),
        ("boxes-and-scores-tflite", 0, "16 bits"),
        ("float16-overflows", 3, "--fp16"),
        ("variance-rounds-to-zero", 1, "float or 16-bit input"),
    ],
)
def test_the_other_cases_get_a_fix_or_a_reason(shared, cli, tmp_path, name, status, says):
    model, twin, data = case(shared, name)
    done = cli("fix", model, "--float", twin, "-i", data, "-o", model.name, status=status)
    assert says in " ".join(done.stdout.split())
    assert [each.name for each in tmp_path.iterdir()] == [model.name] * (status != 3)


def test_boxes_and_scores_in_one_int8_output_cannot_be_mended(shared, tmp_path):
    model, twin, data = case(shared, "boxes-and-scores-tflite")
    graph = lt.load(model)
    last = graph.operations[-1]
    assert last.operator == "DEQUANTIZE"
    graph.layers.remove(last)
    graph.replace_uses({last.outputs[0]: last.inputs[0]})
    result = lt.fix(graph, twin, data, tmp_path / "out.tflite")
    assert not result.meets_target
    assert "must stay int8" in result.reason and "separate outputs" in result.reason


@pytest.mark.parametrize(
    ("kind", "index"),
    [
        ("clipping", 3),
        *(pytest.param(*each, marks=pytest.mark.full) for each in (("coarse", 9), ("weights", 2), ("bias", 0))),
    ],
)
def test_accuracy_returns_after_a_planted_fault(resnet, tmp_path, kind, index):
    model, twin, x, y = resnet
    graph = lt.load(model)
    plant(graph, graph.operations[index], kind)
    result = lt.fix(graph, twin, x, out := tmp_path / "out.tflite", labels=y, integer_only=True)
    right = [np.sum(first_output(each, samples_of({"x": x})).argmax(-1).ravel() == y) for each in (model, out)]
    assert result.verdict == "fixed" and right[1] >= right[0] - 2
    assert result.before.accuracy < 0.6 < result.after.accuracy
    assert (result.searched_samples, result.proved_samples, result.held_out) == (100, 100, True)
    assert ("range" if kind in ("clipping", "coarse") else kind) in [
        c.kind for c in result.changes if index in c.layers
    ]
    assert all(tensor.dtype != "float32" for tensor in lt.load(out).tensors())


@pytest.mark.parametrize("recipe", ["static_wi8_ai8", "static_wi8_ai16"])
@pytest.mark.parametrize("kind", ["clipping", "weights"])
def test_tflite_keeps_its_interface_signatures_and_metadata(shared, tmp_path, recipe, kind):
    twin, x = shared / "pairs/renamed_float.tflite", pictures(16)
    graph = lt.load(quantized_by_edge_quantizer(twin, tmp_path / "q.tflite", x, recipe))
    plant(graph, graph.operations[0], kind)
    save(graph, model := tmp_path / "bad.tflite")
    target = sqnr_db(tmp_path / "q.tflite", twin, samples_of({"x": x})) - 3
    result = lt.fix(model, twin, x, out := tmp_path / "out.tflite", target=target, integer_only=True)
    assert sqnr_db(model, twin, samples_of({"x": x})) < target <= sqnr_db(out, twin, samples_of({"x": x}))
    assert ends(out) == ends(model) and not result.interface_changes
    assert Interpreter(str(out)).get_signature_list() == Interpreter(str(model)).get_signature_list() != {}
    assert metadata(out) == metadata(model) != {}


def metadata(path):
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    return {each.name: bytes(model.buffers[each.buffer].data) for each in model.metadata}


def outlier_network(path):
    """One channel of its first layer is 200 times the others, and the second layer reads it as faintly."""
    first, second = floats(8, 3, 3, 3), floats(4, 8, 1, 1)
    first[2] *= 200
    second[:, 2] /= 200
    text = """(float[1,3,8,8] x) => (float[1,4,6,6] y) {
        a = Conv(x, first, bias) b = Relu(a) y = Conv(b, second) }"""
    return save_onnx(path, text, first=first, second=second, bias=floats(8))


@pytest.mark.parametrize(("form", "activations"), [("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8")])
def test_an_outlier_channel_moves_into_the_weights(tmp_path, form, activations):
    twin, samples = outlier_network(tmp_path / "float.onnx"), samples_of({"x": floats(32, 3, 8, 8)})
    model = quantized_by_onnx_runtime(twin, tmp_path / "q.onnx", samples, form, activations)
    result = lt.fix(model, twin, samples, out := tmp_path / "out.onnx", integer_only=True)
    assert "smoothing" in [change.kind for change in result.changes]
    assert result.after.integer_kernels == result.before.integer_kernels == 2
    unseen = samples_of({"x": floats(32, 3, 8, 8, seed=1)})
    assert sqnr_db(model, twin, unseen) < 10 and sqnr_db(out, twin, unseen) >= 20
    onnx.checker.check_model(onnx.load(out), full_check=True)
    assert onnx.load(out).metadata_props == onnx.load(model).metadata_props


def test_a_changed_input_scale_is_said_first(resnet, cli, tmp_path):
    model, twin, x, _ = resnet
    graph = lt.load(model)
    old = graph.inputs[0]
    new = graph.layers[0].outputs[0] = replace(old, quantization=lt.Quantization(40.0, -128), source=None)
    graph.replace_uses({old: new})
    rescale_bias(graph.operations[0])
    save(graph, tmp_path / "bad.tflite")
    np.save(tmp_path / "x.npy", x[:16])
    said = cli("fix", "bad.tflite", "--float", twin, "-i", "x.npy", "-o", "out.tflite", "--target", 12).stdout
    assert (
        said.index("must change with it") < said.index(f"The input {old.name!r} now has") < said.index(" change", 300)
    )
    assert lt.load(tmp_path / "out.tflite").inputs[0].quantization.scale < 2


def test_jobs_give_the_same_file(shared, tmp_path):
    twin, x = shared / "pairs/renamed_float.tflite", pictures(40)
    for jobs in (1, 2):
        lt.fix(shared / "pairs/renamed_int8.tflite", twin, x, tmp_path / f"{jobs}.tflite", target=45, jobs=jobs)
    assert (tmp_path / "1.tflite").read_bytes() == (tmp_path / "2.tflite").read_bytes()


def test_json_and_too_few_samples(shared, cli, tmp_path):
    model, twin, data = case(shared, "quant-bias-scale")
    done = cli("fix", model, "--float", twin, "-i", data, "-o", "out.tflite", "--json", "-", status=0)
    (tmp_path / "result.json").write_text(done.stdout)
    result = done.json()
    assert lt.load_result(tmp_path / "result.json").after.outputs[0].sqnr_db == result["after"]["sqnr_db"]
    assert (result["format"], result["verdict"], result["held_out"]) == ("layertap.fix/1", "fixed", False)
    assert result["before"]["sqnr_db"] < 20 <= result["after"]["sqnr_db"]
    assert [(each["kind"], each["layers"]) for each in result["changes"]] == [("bias", [7])]


def test_a_bad_quantization_without_its_twin_is_told_to_add_it(shared, cli, tmp_path):
    model, *_ = case(shared, "quant-bias-scale")
    assert "--float TWIN" in cli("fix", model, "-o", "out.tflite", status=3).stdout
    assert not (tmp_path / "out.tflite").exists()


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("model.tflite --float float.tflite -o out.tflite", "needs real data"),
        ("model.tflite --float other.tflite -i inputs.npz -o out.tflite", "other.tflite"),
        ("float.tflite --float model.tflite -i inputs.npz -o out.tflite", "is not quantized"),
        ("model.tflite --float model.tflite -i inputs.npz -o out.tflite", "quantized itself"),
        ("model.tflite --float float.tflite -i inputs.npz -o model.tflite", "model.tflite"),
        ("model.tflite --float float.tflite -i inputs.npz -o ./float.tflite", "float.tflite"),
        ("model.tflite --float float.tflite -i inputs.npz -o inputs.npz", "inputs.npz"),
        ("model.tflite --float float.tflite -i inputs.npz -o out.tflite --json out.tflite", "its own path"),
        ("model.tflite --float float.tflite -i inputs.npz -o out.tflite --target nan", "--target"),
        ("float.tflite --fp16 -i inputs.npz -o out.tflite", "no ONNX model"),
    ],
)
def test_bad_input_changes_no_file(shared, cli, tmp_path, arguments, says):
    for path in case(shared, "quant-bias-scale"):
        shutil.copyfile(path, tmp_path / path.name)
    shutil.copyfile(shared / "pairs/renamed_float.tflite", tmp_path / "other.tflite")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert says in cli("fix", *arguments.split(), status=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_ctrl_c_writes_nothing(resnet, tmp_path):
    model, twin, x, _ = resnet
    np.save(tmp_path / "x.npy", x)
    # The loader tells that the command has begun.
    (tmp_path / "load.py").write_text(
        "import numpy\ndef load():\n    print(flush=True)\n    return [each[None] for each in numpy.load('x.npy')]\n"
    )
    arguments = ["fix", model, "--float", twin, "--loader", "load.py:load", "-o", "out.tflite", "--target", "60"]
    setting = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "preexec_fn": interruptible}
    with subprocess.Popen(
        [sys.executable, "-m", "layertap", *arguments], cwd=tmp_path, text=True, **setting
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, said = process.communicate(timeout=60)
    assert (process.returncode, said.strip()) == (130, "Interrupted. Nothing was written.")
    assert not list(tmp_path.glob("*out*"))


def test_minilm(shared, modern, tmp_path):
    twin = modern("minilm")[0]
    data = twin.with_name("sentences.npz")
    result = lt.fix(modern("minilm_qdq")[0], twin, data, out := tmp_path / "out.onnx")
    assert (result.verdict, result.changes[0].kind) == ("fixed", "mask")
    python = twin.parents[1] / ".venv-modern/bin/python"
    score = json.loads(subprocess.check_output([python, shared / "modern/score.py", twin, out]))
    assert score["cosine"] >= 0.99 and score["integer_products"] >= 24 and score["megabytes"] <= 25
