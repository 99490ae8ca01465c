"""Running a reproducer's script where its runtime is."""

from __future__ import annotations

import os
import subprocess
from typing import Any


def run(python: str, folder: str, timeout: float) -> dict[str, Any]:
    """Its exit `status`, which is None if it didn't finish, its `output` and its `errors`."""
    command = [python, os.path.join(folder, "repro.py")]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return {"status": None, "output": "", "errors": ""}
    return {"status": done.returncode, "output": done.stdout, "errors": done.stderr}
