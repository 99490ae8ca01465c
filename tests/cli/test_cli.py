"""The command line, as a user runs it."""

import json
import os
import venv

import numpy as np
import pytest

import layertap as lt
from layertap.commands import demo

from helpers import chain


@pytest.fixture
def model(tmp_path):
    lt.save(demo.model(), tmp_path / "m.tflite")
    return "m.tflite"


def test_the_planted_fault_of_the_demo_is_repaired_too(tmp_path):
    assert demo.repair(demo.planted_run(), tmp_path / "fixed.tflite").verdict == "fixed"


def test_the_help_goes_by_task_and_leaves_nothing_out(cli):
    from layertap.cli import main

    text = cli("--help", status=0).stdout
    assert "Commands:" not in text and all(f"\n  {name} " in text for name in main.commands)
    text = cli("check", "--help", status=0).stdout
    assert text.index("Inputs:") < text.index("--bgr") < text.index("Reports:") < text.index("--junit")
    assert all(flag in text for each in main.commands["check"].params[1:] for flag in each.opts)


def test_demo_shows_a_healthy_run_a_live_fault_and_its_repair(cli):
    text = cli("demo", status=0).stdout
    assert "FIXED: layertap-demo.tflite" in text
    cli("check", "layertap-demo.tflite", "-b", "litert-ref", status=0)
    assert text.index("OK: all 7 layers") < text.index("A live fault") < text.index("Layer 4 (RESIZE_BILINEAR)")


def test_a_healthy_model_is_one_screen_and_says_that_its_input_is_random(cli, model):
    done = cli("check", model, status=0)
    assert "on xnnpack" in done.stdout and "random values (seed 0)" in done.stdout
    assert len(done.stdout.splitlines()) < 15 and not done.stderr


def test_a_fault_shows_index_operator_options_error_allowance_and_worst_element(cli, model):
    text = cli("check", model, "-b", "litert-ref", status=1).stdout
    for part in (
        "Layer 4 (RESIZE_BILINEAR)",
        "half_pixel_centers=True",
        "steps (allowance 2.5)",
        "at [0, ",
        "observed",
    ):
        assert part in text


def test_json_on_stdout_is_all_that_is_there(cli, model):
    document = cli("check", model, "-b", "litert-ref", "--json", "-", status=1).json()
    assert (document["format"], document["verdict"], document["failure"]) == ("layertap.check/1", "fault", None)
    finding, layer = document["findings"][0], document["layers"][4]
    assert (finding["kind"], finding["layers"], finding["tensors"], finding["pattern"]) == (
        "kernel",
        [4],
        ["upsample"],
        None,
    )
    assert (layer["subgraph"], layer["index"], layer["status"], layer["unit"]) == (0, 4, "fault", "steps")
    assert layer["own_error"] > layer["allowance"] == 2.5 and layer["drift"] > 3


def test_json_file_is_strict_even_with_nan(cli, tmp_path):
    lt.save(chain("SQRT", "NEG"), tmp_path / "m.tflite")
    np.save(tmp_path / "x.npy", np.full((2, 8), -1, np.float32))
    assert "INCOMPLETE" in cli("check", "m.tflite", "-i", "x.npy", "--json", "out.json", status=3).stdout
    assert json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)["verdict"] == "incomplete"


def test_names_are_short_and_inert_on_screen_and_whole_in_json(cli, tmp_path):
    name = "\x1b[2Jé" + "long/" * 80
    build = lt.Builder()
    build.output(build.layer("ABS", build.input("x\n", (4,)), name=name))
    lt.save(build.graph(), tmp_path / "m.tflite")
    text = cli("check", "m.tflite", "-v", env={**os.environ, "PYTHONIOENCODING": "ascii"}, status=0).stdout
    assert "\\x1b[2J" in text and "x\\n" in text and max(map(len, text.splitlines())) < 120
    assert cli("check", "m.tflite", "--json", "-").json()["layers"][0]["tensors"] == [name]


def test_backends_lists_versions_and_how_to_get_the_rest(cli, tmp_path):
    assert "ai-edge-litert 2." in cli("backends", status=0).stdout

    venv.create(tmp_path / "bare", symlinks=True)
    text = cli("backends", "--python", tmp_path / "bare/bin/python", status=0).stdout
    assert 'not installed: pip install ".[micro]"' in text


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "is empty"),
        (b"\x89PNG\r\n\x1a\n" * 9, "found a PNG image, expected 'TFL3' (TFLite)"),
        (b" \0\0\0TFL3", "truncated"),
    ],
)
def test_a_bad_model_is_one_clear_message(cli, tmp_path, content, says):
    (tmp_path / "bad.tflite").write_bytes(content)
    done = cli("check", "bad.tflite", status=2)
    assert (
        says in done.stderr and "bad.tflite" in done.stderr and len(done.stderr.splitlines()) == 1 and not done.stdout
    )


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["-b", "npu"], "no backend 'npu'. Choose one of: reference, litert-ref"),
        (["-b", "reference"], "can't fail"),
        (["-i", "nothing.npy"], "nothing.npy"),
        (["-i", "x.npy"], "has shape [3], but input 'strip' needs int8 [1, 12, 384, 3]"),
        (["-i", "y=x.npy"], "no input 'y'"),
        (["--signature", "s"], "no signature 's'"),
        (["--shape", "strip=1,2"], "can't take the shape"),
        (["--backend-option", "fast=1"], "no option 'fast'"),
        (["--backend-option", "delegate=no.so"], "Can't load the delegate no.so"),
        (["--python", "no-python"], "Can't start no-python"),
        (["--steps", "-1"], "from 0 up"),
        (["--timeout", "0"], "above 0"),
        (["--json", "no/out.json"], "no folder"),
        (["--json", "m.tflite"], "won't be replaced"),
        (["-i", "strip=x.npy", "--json", "x.npy"], "won't be replaced"),
    ],
)
def test_bad_usage_is_status_2_with_the_cause(cli, model, tmp_path, arguments, says):
    np.save(tmp_path / "x.npy", np.zeros(3))
    assert says in cli("check", model, *arguments, status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.tflite", "x.npy"]
