"""`layertap run` and `layertap info`, and their files beside those of the real tools."""

import base64
import io
import json
import re
import struct

import numpy as np
import pytest

import layertap as lt

from helpers import chain, float_cnn

NUMBER = r"-?\d[\d.e+-]*"


@pytest.fixture
def model(tmp_path):
    lt.save(float_cnn(3), tmp_path / "m.tflite")
    return "m.tflite"


def sample(shared, name):
    return shared / f"samples/armnn/{name}/model.tflite", "-i", shared / f"samples/armnn/{name}/input.npy"


def assert_same_layout_and_values(ours, theirs, tolerance):
    assert re.sub(NUMBER, "#", ours) == re.sub(NUMBER, "#", theirs)
    np.testing.assert_allclose(*(np.float64(re.findall(NUMBER, text)) for text in (ours, theirs)), atol=tolerance)


@pytest.mark.parametrize(("name", "tolerance"), [("cnn_float", 2e-5), ("cnn_uint8", 0), ("cnn_int8", 1)])
def test_records_match_arm_nns(cli, shared, name, tolerance):
    done = cli("run", *sample(shared, name), "-b", "litert-ref", "--debug", status=0)
    theirs = (shared / f"samples/armnn/{name}/debug.log").read_text().splitlines()
    # Arm NN also prints the values before a fused activation, which are no tensor of the model.
    theirs = [line for line in theirs if not re.search(r'Conv2D:0:\d"', line)]
    for pair in zip(done.stdout.splitlines(), theirs, strict=True):
        assert_same_layout_and_values(*(re.sub(r'\d+, "layerName": ".*?"', "", line) for line in pair), tolerance)
    assert "prepare takes" in done.stderr and "run     takes" in done.stderr


@pytest.mark.parametrize(("name", "network"), [("cnn_float", 0), ("cnn_uint8", 1)])
@pytest.mark.parametrize("how", [["--dump-dir", "d"], ["--dump", "d", "--dump-format", "android"]])
def test_android_dumps_match_the_drivers(cli, shared, tmp_path, name, network, how):
    cli("run", *sample(shared, name), "-b", "litert-ref", *how, status=0)
    for side in ("Input", "Output"):
        theirs = (shared / f"samples/android_nn/v24.05/{network}_1.dump_{side}0.dump").read_text()
        assert_same_layout_and_values((tmp_path / f"d/0_1.dump_{side}0.dump").read_text(), theirs, 2e-6)


def test_binary_raw_and_hdf5_dumps_match_ones(cli, shared, tmp_path):
    h5py = pytest.importorskip("h5py")
    for path, name in (("out.bin", "one-v1"), ("out", "raw"), ("out.h5", "h5")):
        cli("run", *sample(shared, "cnn_float"), "--dump", path, "--dump-format", name, status=0)
    ours, theirs = (tmp_path / "out.bin").read_bytes(), (shared / "samples/one/dumps/output_v1_64bit.bin").read_bytes()
    assert (ours[:32], len(ours)) == (theirs[:32], len(theirs))
    expected = np.fromfile(shared / "samples/one/dumps/output.0", "<f4")
    with h5py.File(tmp_path / "out.h5") as file:
        assert (file["value/0"].dtype, file["value/0"].shape) == (">f4", (1, 5))
        for values in (np.frombuffer(ours[32:], "<f4"), np.fromfile(tmp_path / "out.0", "<f4"), file["value/0"][0]):
            np.testing.assert_allclose(values, expected, atol=1e-6)


def test_a_quantized_binary_dump_has_ones_type_code_and_float_sized_buffer(cli, shared, tmp_path):
    cli("run", *sample(shared, "cnn_uint8"), "-b", "litert-ref", "-d", "out.bin", status=0)
    assert struct.unpack("<6iQ5B15x", (tmp_path / "out.bin").read_bytes()) == (
        1,
        1,
        2,
        2,
        1,
        5,
        20,
        31,
        38,
        133,
        26,
        27,
    )


def test_a_capture_of_every_layer_opens_with_plain_numpy(cli, shared, tmp_path):
    done = cli("run", *sample(shared, "cnn_int8"), "-b", "litert-ref", "--all-layers", "-d", "all.npz", status=0)
    assert "layerGuid" not in done.stdout
    capture, expected = np.load(tmp_path / "all.npz"), np.load(shared / "samples/armnn/cnn_int8/litert_ref.npz")
    assert set(capture) == {*expected, "input", "__layertap__"}
    assert all(capture[name].tobytes() == expected[name].tobytes() for name in expected)
    metadata = json.loads(capture["__layertap__"].item())
    assert (metadata["format"], metadata["tensors"]["logits"]["index"]) == ("layertap.capture/1", 5)


def test_several_samples_make_a_folder_that_a_rerun_replaces_whole(cli, model, tmp_path):
    for count in (3, 2):
        cli("run", model, "--samples", count, "-d", "out", status=0)
        assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [f"sample_{i}.npz" for i in range(count)]
    assert set(np.load(tmp_path / "out/sample_1.npz")) == {"x", "t2", "__layertap__"}


def test_polygraphy_dump_holds_an_iteration_for_each_sample(cli, model, tmp_path):
    cli("run", model, "--samples", 2, "-d", "out.json", status=0)
    iterations = json.loads((tmp_path / "out.json").read_text())["lst"][0][1]
    arrays = [np.load(io.BytesIO(base64.b64decode(each["outputs"]["t2"]["values"]["array"]))) for each in iterations]
    assert [each.shape for each in arrays] == [(1, 8, 8, 4)] * 2


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["-d", "no/out.npz"], "no folder"),
        (["-d", "m.tflite"], "won't be replaced"),
        (["-i", "x.0", "-d", "x", "--dump-format", "raw"], "won't be replaced"),
        (["-d", ".", "--samples", "2"], "won't be replaced"),
        (["-d", "out.bin"], "can't hold"),
        (["--all-layers"], "Add --dump"),
        (["--fp16", "--bf16"], "cannot be enabled at the same time"),
        (["--debug", "--json", "-"], "both want the standard output"),
        (["--nnpackage", "p"], "Give one model"),
    ],
)
def test_bad_usage_leaves_nothing_behind(cli, tmp_path, arguments, says):
    lt.save(chain("ABS", dtype="float16"), tmp_path / "m.tflite")
    (tmp_path / "x.0").write_bytes(bytes(32))
    assert says in cli("run", "m.tflite", "-b", "reference", *arguments, status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.tflite", "x.0"]
    assert (tmp_path / "x.0").read_bytes() == bytes(32)


@pytest.mark.parametrize(
    ("name", "kinds"), [("litert", {"overflow": 0, "zero": 1}), ("xnnpack", {"infinity": 0, "nan": 1})]
)
def test_overflow_is_flagged_at_its_first_layer_even_when_the_output_hides_it(cli, shared, name, kinds):
    flags = cli("run", *sample(shared, "nonfinite_float"), "-b", name, "--json", "-", status=1).json()["flags"]
    assert {flag["kind"]: flag["index"] for flag in flags} == kinds


def test_saturation_and_an_attention_mask_are_no_findings(cli, tmp_path):
    build = lt.Builder()
    x = build.input("x", (2, 8))
    build.output(build.layer("SOFTMAX", build.layer("ADD", x, np.float32([0] * 7 + [-np.inf]))))
    build.output(build.layer("QUANTIZE", x, dtype="int8", quantization=lt.Quantization(1e-4)))
    lt.save(build.graph(), tmp_path / "m.tflite")
    flags = cli("run", "m.tflite", "--json", "-", status=0).json()["flags"]
    assert [(flag["kind"], flag["index"]) for flag in flags] == [("saturated", 2)]


def test_runs_and_warmup_are_timed_and_traced(cli, model, tmp_path):
    done = cli(
        "run",
        model,
        "-b",
        "reference",
        "--runs",
        3,
        "--warmup",
        2,
        "--trace",
        "t.json",
        "--profile-json",
        "p.json",
        status=0,
    )
    assert "mean of 3" in done.stdout and len(re.findall(r"reference +layer +CONV_2D", done.stdout)) == 3
    assert len(json.loads((tmp_path / "t.json").read_text())["traceEvents"]) == 12
    assert "ArmNN" in json.loads((tmp_path / "p.json").read_text())


def test_debug_to_file_prints_its_temporary_folder(cli, model, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = cli("run", model, "--debug-to-file", status=0)
    (folder,) = tmp_path.glob("layertap-debug-*")
    assert str(folder) in done.stderr and len(list(folder.iterdir())) == 4 and "layerGuid" not in done.stdout


def test_info_gives_the_drivers_summary_dynamic_tensors_and_support(cli, backend, tmp_path):
    backend("tflm")
    lt.save(chain("ABS", "SIGN", shape=(None, 8)), tmp_path / "m.tflite")
    text = cli("info", "m.tflite", "-b", "litert,tflm", status=0).stdout
    assert text.splitlines()[:4] == [
        "1 input(s), 2 operation(s), 1 output(s), 3 operand(s)",
        "Inputs: [2]{1, 8} TENSOR_FLOAT32, ",
        "Operations: ABS, SIGN, ",
        "Outputs: [2]{1, 8} TENSOR_FLOAT32, ",
    ]
    assert "[?, 8] x" in text and "supports all 2" in text and "supports 1 of 2" in text and "not SIGN (1)" in text
