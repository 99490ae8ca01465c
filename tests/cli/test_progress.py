"""A long check says what it is doing, and a quiet one doesn't."""

import sys
from pathlib import Path

import layertap as lt

from helpers import chain

DEVICE = Path(__file__).resolve().parents[2] / "examples/run_litert.py"


def test_progress_goes_to_the_standard_error_after_two_seconds(cli, tmp_path):
    lt.save(chain("ABS"), tmp_path / "m.tflite")
    slow = [
        "-b",
        "command",
        f"--backend-option=run=sleep 1.2; {sys.executable} {DEVICE} {{model}} {{inputs}} {{outputs}}",
    ]
    done = cli("check", "m.tflite", *slow, "--json", "-", status=0)
    assert done.stderr.endswith("...\n") and done.json()["verdict"] == "ok"
    assert cli("check", "m.tflite", *slow, "-q", status=0).stderr == ""
