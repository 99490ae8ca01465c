"""instrument, the command backend, compare and convert."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import layertap as lt
from layertap.commands import demo

from helpers import corpus

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def model(tmp_path):
    lt.save(demo.model(), tmp_path / "m.tflite")
    (tmp_path / "in").mkdir()
    np.random.default_rng(0).integers(-128, 128, 12 * 384 * 3, np.int8).tofile(tmp_path / "in/0.bin")
    # The example's program, on the kernels that have the live fault, counting its calls.
    program = (
        (EXAMPLES / "run_litert.py").read_text().replace("import Interpreter", "import Interpreter, OpResolverType")
    )
    program = program.replace(
        "Interpreter(path)", "Interpreter(path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)"
    )
    (tmp_path / "device.py").write_text(program + "open(__file__ + '.calls', 'a').write('.')")
    return "m.tflite"


def on_device(tmp_path, model):
    (tmp_path / "out").mkdir()
    subprocess.run([sys.executable, "device.py", model, "in", "out"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("choice", "judged", "layers"),
    [
        ([], "m.tflite", [4]),
        ([], "i.tflite", [4]),
        (["--layers", "1-2,upsample"], "i.tflite", [0, 3, 4]),
        (["--budget", "20K"], "i.tflite", None),
    ],
)
def test_an_instrumented_models_outputs_are_accepted_by_position(cli, model, tmp_path, choice, judged, layers):
    cli("instrument", model, "-o", "i.tflite", *choice, status=0)
    on_device(tmp_path, "i.tflite")
    document = cli("check", judged, "--observed", "out", "-i", "in/0.bin", "--json", "-").json()
    if layers:
        assert [each["layers"] for each in document["findings"]] == [layers]
    else:
        added = sorted((tmp_path / "out").iterdir())[1:]
        assert (
            len(added) == 2 and sum(each.stat().st_size for each in added) <= 20 * 1024 and document["verdict"] != "ok"
        )


def test_a_command_is_a_full_backend_with_few_calls(cli, model, tmp_path):
    command = "-b", "command", "--backend-option", f"run={sys.executable} device.py {{model}} {{inputs}} {{outputs}}"
    assert [each["layers"] for each in cli("check", model, *command, "--json", "-", status=1).json()["findings"]] == [
        [4]
    ]
    assert (tmp_path / "device.py.calls").read_text() == "..."
    (made,) = cli("reduce", model, *command, "-o", "report", "--json", "-", status=0).json()["reproducers"]
    assert made["operators"] == ["RESIZE_BILINEAR"]


def test_the_example_script_sends_each_model_once(cli, model, tmp_path):
    (tmp_path / "link.sh").write_text(f'tee -a {tmp_path}/sent | sh -c "$1"')
    env = os.environ | {
        "SHELL_ON_BOARD": "sh link.sh",
        "PYTHON_ON_BOARD": sys.executable,
        "TMP_ON_BOARD": str(tmp_path),
    }
    run = f"run={EXAMPLES / 'on_board.sh'} {{model}} {{inputs}} {{outputs}}"
    done = cli("check", model, "--samples", 3, "-b", "command", "--backend-option", run, env=env, status=0)
    # With taps and without.
    assert "all 7 layers" in done.stdout and (tmp_path / "sent").read_bytes().count(b"TFL3") == 2


@pytest.mark.parametrize(
    ("line", "status", "says"),
    [
        ("echo no device >&2; exit 4; : {model} {inputs} {outputs}", 3, "no device"),
        ("sleep 60; : {model} {inputs} {outputs}", 3, "command hung"),
        (": {model} {inputs} {outputs}", 3, "no files"),
        ("./missing.sh {model} {inputs} {outputs}", 2, "can't be run"),
        ("true", 2, "{outputs}"),
    ],
)
def test_a_command_that_fails_says_how(cli, model, line, status, says):
    done = cli("check", model, "-b", "command", "--backend-option", f"run={line}", "--timeout", 1, status=status)
    assert says in done.stdout + done.stderr


def test_compare_tells_ordinary_rounding_only_with_the_model(cli, shared):
    path, photo = corpus(shared, "mobilenet_v2_224_int8")[0], shared / "corpus/inputs/cat.jpg"
    for name in ("litert-ref", "xnnpack"):
        cli("run", path, "-i", photo, "-b", name, "--all-layers", "-d", f"{name}.npz", status=0)
    cli("compare", "litert-ref.npz", "xnnpack.npz", status=1)
    rows = cli("compare", "litert-ref.npz", "xnnpack.npz", "--model", path, "--json", "-", status=0).json()["tensors"]
    assert sum(row["status"] == "rounding" for row in rows) > 60


def test_compare_names_the_first_divergence_and_its_side(cli, model, tmp_path):
    for name in ("litert-ref", "xnnpack"):
        cli("run", model, "-b", name, "--all-layers", "-d", f"{name}.npz", status=0)
    text = cli("compare", "xnnpack.npz", "litert-ref.npz", "--model", model, status=1).stdout
    assert "first at upsample: layer 4 (RESIZE_BILINEAR) is wrong in B" in text


def test_compare_figures_match_hand_arithmetic(cli, tmp_path):
    np.savez(tmp_path / "a.npz", y=np.float32([3, 4, 0.5]), z=[1])
    (tmp_path / "b.txt").write_text("y: 3 3 0.5\n")
    document = cli("compare", "a.npz", "b.txt", "--json", "-", status=1).json()
    row = document["tensors"][0]
    figures = [row[key] for key in ("max_difference", "mean_difference", "sqnr_db", "cosine")]
    assert figures == pytest.approx([1, 1 / 3, 10 * np.log10(25.25), 21.25 / np.sqrt(25.25 * 18.25)])
    assert (document["first_divergence"], document["unmatched"]["a"]) == ("y", ["z"])
    cli("compare", "a.npz", "b.txt", "--atol", 1, status=0)
    (tmp_path / "b.txt").write_text("v: 1\nw: 2\n")
    assert "no tensor in common" in cli("compare", "a.npz", "b.txt", status=2).stderr


@pytest.mark.parametrize("format", ["armnn", "android", "one-v1", "h5", "raw", "polygraphy"])
def test_every_format_converts_there_and_back(cli, model, tmp_path, format):
    if format == "h5":
        pytest.importorskip("h5py")
    cli("run", model, "--all-layers", "-d", "first.npz", status=0)
    cli("convert", "first.npz", "-o", "other", "--dump-format", format, "--model", model, status=0)
    cli("convert", "other", "-o", "back.npz", "--model", model, "-i", "first.npz", status=0)
    first, back = (np.load(tmp_path / name) for name in ("first.npz", "back.npz"))
    assert set(first) == set(back)
    assert all(first[key].tobytes() == back[key].tobytes() for key in first if key != "__layertap__")


def test_a_loader_feeds_samples_and_its_errors_name_its_line(cli, model, tmp_path):
    (tmp_path / "data.py").write_text(
        "import numpy as np\ndef good():\n    while True:\n        yield np.zeros((12, 384, 3))\ndef "
        "bad():\n    yield 1 / 0\n"
    )
    assert (
        cli("check", model, "--loader", "data.py:good", "--samples", 3, "--json", "-", status=0).json()["samples"] == 3
    )
    assert "line 6 failed: ZeroDivisionError" in cli("check", model, "--loader", "data.py:bad", status=2).stderr
