"""The shared cases, by their own runner."""

import os
import subprocess
import sys
from pathlib import Path


def test_every_verdict_case_holds(shared, backend):
    backend("onnxruntime"), backend("openvino")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, shared / "cases/run.py", shared / "cases/verdict"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
