"""The shared cases, by their own runner."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("folder", ["verdict", "quant", "dumps", "conversion", "causes", "inputs"])
def test_every_case_holds(shared, backend, folder):
    backend("onnxruntime"), backend("openvino")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, shared / "cases/run.py", shared / "cases" / folder]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
