"""`layertap reduce`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import layertap as lt
from layertap.commands import demo
from layertap.commands.reduce.command import reduce

from helpers import chain, in_float32, run


def reduced(cli, tmp_path, *arguments):
    (made,) = cli("reduce", *arguments, "-o", "out", "--json", "-", status=0).json()["reproducers"]
    folder = tmp_path / made["folder"]
    assert {path.stem for path in folder.iterdir()} == {"model", "inputs", "expected", "repro", "report"}
    return made, folder, lt.load(next(folder.glob("model.*")))


def status(folder, python=sys.executable):
    return subprocess.run([python, folder / "repro.py"], capture_output=True).returncode


@pytest.mark.parametrize(
    "case",
    [
        "armnn-grouped-conv",
        "armnn-int8-pad-zero-point",
        "litert-ref-int8-bilinear-drift",
        "openvino-resize-antialias",
        "openvino-transpose-conv-activation",
        "ort-maxpool-dilated-same",
        "ort-pad-maxpool-fusion",
        "ort-transpose-matvec-fusion",
        "tflm-space-to-batch-padding",
    ],
)
def test_each_real_fault_comes_down_to_its_layers(cli, shared, backend, tmp_path, request, case):
    source = shared / "faults" / case
    answer = json.loads((source / "case.json").read_text())
    python = backend(answer["runtime"]).python or sys.executable
    python = python if answer["reproduces_on_current"] else request.getfixturevalue("old_onnxruntime")
    arguments = next(source.glob("model.*")), "-i", source / "inputs.npz", "-b", answer["runtime"], "--python", python
    options = [f"--backend-option={key}={value}" for key, value in in_float32(answer["runtime"]).items()]
    made, folder, graph = reduced(cli, tmp_path, *arguments, *options)
    operators = [layer.operator for layer in graph.operations]
    assert operators == answer["operators"] if answer["kind"] == "kernel" else len(operators) <= 3
    assert set(operators) >= set(answer["operators"]) and made["kind"] == answer["kind"]
    assert status(folder, python) == 1 and "layertap" not in (folder / "repro.py").read_text()
    if not answer["reproduces_on_current"]:
        assert status(folder) == 0


def test_scramble_replaces_weights_and_names(cli, shared, backend, tmp_path):
    backend("openvino")
    source = shared / "faults/openvino-transpose-conv-activation/model.tflite"
    original = lt.load(source)
    made, folder, graph = reduced(
        cli, tmp_path, source, "-b", "openvino", "--backend-option=precision=f32", "--scramble"
    )
    assert made["scrambled"] == "weights and names" and status(folder) == 1
    before, after = (each.inputs[1].data for each in (original.operations[7], graph.operations[0]))
    assert not np.isin(after, before).any()


def test_scramble_leaves_no_name_behind_and_the_script_passes_on_a_right_kernel(cli, tmp_path):
    lt.save(demo.model(), tmp_path / "m.tflite")
    _, folder, _ = reduced(cli, tmp_path, "m.tflite", "-b", "litert-ref", "--scramble")
    assert not [
        name for name in (b"residual", b"upsample", b"demo") for each in folder.iterdir() if name in each.read_bytes()
    ]
    script = folder / "repro.py"
    script.write_text(script.read_text().replace("BUILTIN_REF", "AUTO"))
    assert status(folder) == 0


def test_biased_rounding_gets_a_script_too(cli, tmp_path):
    build = lt.Builder()
    x = build.input("x", (40, 40), "int8", lt.Quantization(0.1, -128))
    build.output(build.layer("SQRT", build.layer("RELU", x), quantization=lt.Quantization(0.021, -128)))
    lt.save(build.graph(), tmp_path / "m.tflite")
    made, folder, _ = reduced(cli, tmp_path, "m.tflite", "-b", "litert")
    assert (made["kind"], made["operators"], status(folder)) == ("rounding", ["SQRT"], 1)


def test_a_refusal_is_cut_down_and_kept_apart_from_wrong_results(cli, backend, tmp_path):
    backend("tflm")
    lt.save(chain("ABS", "SIN", "NEG", "SIGN", "COS", "ABS"), tmp_path / "m.tflite")
    made, folder, _ = reduced(cli, tmp_path, "m.tflite", "-b", "tflm")
    assert (made["kind"], made["layers"], folder.name, status(folder)) == ("refused", [3], "refused-layer-3", 1)


def test_a_crash_is_cut_down_to_its_layer(cli, shared, backend, tmp_path):
    backend("onert")
    made, folder, _ = reduced(cli, tmp_path, shared / "corpus/tflite/mnist_lstm_float.tflite", "-b", "onert")
    assert (made["kind"], made["operators"], status(folder)) == ("crashed", ["UNIDIRECTIONAL_SEQUENCE_LSTM"], 1)


def test_a_healthy_model_leaves_nothing(cli, tmp_path):
    lt.save(chain("ABS"), tmp_path / "m.tflite")
    assert "Nothing to reduce" in cli("reduce", "m.tflite", "-o", "out", status=3).stdout
    assert not Path(tmp_path / "out").exists()


def test_the_text_for_a_tracker_has_what_a_maintainer_asks_for(shared, cli, tmp_path):
    folder = shared / "faults/ort-transpose-matvec-fusion"
    result = cli(
        "reduce", folder / "model.onnx", "-i", folder / "inputs.npz", "-o", "out", "--json", "-", status=0
    ).json()
    text = (tmp_path / result["reproducers"][0]["folder"] / "report.md").read_text()
    assert text.startswith("# `Transpose + MatMul` gives a wrong result")
    for words in (
        result["check"]["runtime"],
        "the transposition is lost",
        "MatmulTransposeFusion",
        "| Expected | Observed |",
    ):
        assert words in text


def test_a_recurrent_layers_script_passes_once_the_runtime_is_mended(backend, tmp_path):
    onnx_models = pytest.importorskip("onnx_models")
    x, weights = onnx_models.floats(6, 1, 5), {"w": onnx_models.floats(1, 24, 5), "r": onnx_models.floats(1, 24, 8)}
    results = {}
    for direction in ("forward", "reverse"):
        text = f"""(float[6,1,5] x) => (float[6,1,1,8] y) {{
            y = GRU <hidden_size = 8, direction = "{direction}"> (x, w, r) }}"""
        model = onnx_models.save(tmp_path / "m.onnx", text, **weights)
        results[direction] = run(lt.load(model), backend("onnxruntime").name, {"x": x})["y"]
    np.savez(tmp_path / "dump.npz", x=x, y=results["forward"])
    (made,) = reduce(model, None, None, tmp_path / "out", observed=tmp_path / "dump.npz").reproducers
    statuses = []
    for y in results.values():
        y.tofile(tmp_path / "y.bin")
        statuses.append(subprocess.run([sys.executable, Path(made.folder, "repro.py"), tmp_path / "y.bin"]).returncode)
    assert statuses == [1, 0]
