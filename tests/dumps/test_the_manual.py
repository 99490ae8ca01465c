"""Every command of docs/devices.md that needs no device, run as it is written there."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from firmware import printed_here, tensors_of

import layertap as lt

from helpers import float_cnn, offset, planted

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def follow(tmp_path):
    """Runs a section's commands, one at each call."""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    env |= {"SHELL_ON_BOARD": "sh -c", "TMP_ON_BOARD": str(tmp_path)}
    lt.save(float_cnn(3), tmp_path / "model.tflite")

    def section(heading):
        text = (ROOT / "docs/devices.md").read_text().split(f"# {heading}")[1].split("\n#")[0]
        commands = iter(re.findall(r"(?m)(?:^ *|`)(layertap [a-z]+ [^`\n]+)", text))

        def run(status):
            done = subprocess.run(next(commands), shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == status, done.stdout + done.stderr
            return done.stdout

        return run

    return section


def test_firmware(follow, backend, tmp_path):
    run = follow("Firmware")
    run(0)
    assert "layertap_tensor" in (tmp_path / "layertap.h").read_text()
    sample = {"x": np.random.default_rng(0).normal(size=(1, 8, 8, 3)).astype(np.float32)}
    inferences = tensors_of(tmp_path / "model.tflite", planted(backend("litert"), {"t1": offset(0.1)}), [sample])
    (tmp_path / "console.log").write_text(printed_here(tmp_path, inferences))
    assert "Layer 1 (CONV_2D)" in run(1)
    run(0)
    assert len([*tmp_path.glob("report/*/repro.h")]) == 1


def test_any_dump_and_a_budget(follow, cli, tmp_path):
    np.save(tmp_path / "input.npy", np.ones((1, 8, 8, 3), np.float32))
    cli("run", "model.tflite", "-i", "input.npy", "--all-layers", "-d", "DUMP", status=0)
    follow("Devices")(0)
    follow("Logs of your own")(0)
    assert len(lt.load(tmp_path / "probe.tflite").outputs) == 3


def test_ethos_u(follow, shared, tmp_path):
    compiled = lt.load(shutil.copy(shared / "cases/dumps/compiled-for-ethos-u/model_vela.tflite", tmp_path))
    (source,), (result,), build = compiled.inputs, compiled.outputs, lt.Builder()
    x = build.input(source.name, source.shape, "int8", quantization=source.quantization)
    build.output(build.layer("RELU", x, name=result.name, quantization=result.quantization))
    lt.save(build.graph(), tmp_path / "model.tflite")
    given = np.arange(-100, 100, 25, np.int8)
    rows = {3: given, 4: result.stored(np.maximum(source.real(given), 0))}
    (tmp_path / "console.log").write_text("".join(f"tensor_{n}: {' '.join(map(str, rows[n]))}\n" for n in rows))
    follow("Ethos-U")(0)


def test_arm_nn_and_android(follow, cli, tmp_path):
    cli("run", "model.tflite", "--all-layers", "--dump-format", "armnn", "-d", "armnn.log", status=0)
    follow("Arm NN")(0)
    run = follow("Android")
    run(0)
    cli("run", "probe.tflite", "--dump-format", "android", "-d", "dump", status=0)
    assert "all 3 layers" in run(0)


def test_a_vendors_npu(follow, shared, tmp_path):
    pytest.importorskip("onnx")
    case = shared / "cases/dumps/qualcomm-channels-last"
    shutil.copytree(case / "output", tmp_path / "output")
    for name, new in {"m.onnx": "model.onnx", "target_raw_list.txt": "input_list.txt", "x.raw": "x.raw"}.items():
        shutil.copyfile(case / name, tmp_path / new)
    follow("A vendor's NPU")(0)


def test_a_command(follow, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    assert "all 3 layers" in follow("Any runtime behind a command")(0)
