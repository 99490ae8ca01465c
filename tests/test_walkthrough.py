"""The commands of docs/walkthrough.md, as they are written there."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np

import layertap as lt

PAGE = Path(__file__).resolve().parents[1] / "docs/walkthrough.md"


def test_a_gpu_then_classifies_as_the_cpu_does(resnet, devices, cli, tmp_path):
    model, _, x, y = resnet
    shutil.copy(model, tmp_path / "resnet8.tflite")
    np.savez(tmp_path / "pictures.npz", x=x, y=y)
    check, fix, sweep, reduce = map(shlex.split, re.findall(r"(?m)^layertap (.*)", PAGE.read_text()))

    shown = cli(*check, status=1).stdout
    assert "layers 6, 10." in shown and "ignores stride" in shown and "-b xnnpack" in shown

    fixed = cli(*fix, "--json", "-", status=0).json()
    before, after = (round(fixed[side]["accuracy"] * len(y)) for side in ("before", "after"))
    on_the_cpu = round(lt.quant(model, None, x, "xnnpack", labels=y).accuracy["quantized"] * len(y))
    assert [each["layers"] for each in fixed["changes"]] == [[6], [10]]
    assert before < on_the_cpu - 10 and after >= on_the_cpu - 2
    # In float16 the GPU decides a few near ties otherwise.
    in_float32 = lt.quant(
        tmp_path / "fixed.tflite", None, x, "litert-gpu", labels=y, backend_options={"precision": "f32"}
    )
    assert abs(round(in_float32.accuracy["quantized"] * len(y)) - on_the_cpu) <= 2

    cli(*sweep, status=0)
    cli(*reduce, status=0)
    assert len([*tmp_path.glob("report/*/report.md")]) == 2
