"""`fix` of the ruined MiniLM, beside quantizing its float twin again with NNCF."""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import LAYERTAP, Command, heading, megabytes, row, seconds

_MOST_ROUNDS = 3


def _times(command: Command) -> tuple[float, float]:
    """On the clock, and of all cores together."""
    before, passed, after = os.times(), seconds(command), os.times()
    return passed, after.children_user + after.children_system - before.children_user - before.children_system


def run(shared: Path, folder: Path | None, rounds: int) -> None:
    if folder is None or importlib.util.find_spec("nncf") is None:
        print("\nfix: left out, as it needs --modern FOLDER, NNCF, and the packages of modern/make.py")
        return
    twin, data = folder / "minilm.onnx", folder / "sentences.npz"
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "layertap.onnx"), Path(scratch, "nncf.onnx")
        commands = [
            [*LAYERTAP, "fix", folder / "minilm_qdq.onnx", "--float", twin, "-i", data, "-o", ours],
            [sys.executable, shared / "baselines/nncf_fix.py", twin, data, theirs],
        ]
        # These runs also warm the caches.
        memory = [megabytes(command) for command in commands]
        found = [[_times(command) for command in commands] for _ in range(min(rounds, _MOST_ROUNDS))]
        heading("fix of MiniLM / nncf_fix.py", "layertap", "NNCF")
        for kind, name in enumerate(("on the clock", "CPU time")):
            row(name, [statistics.median(each[side][kind] for each in found) for side in (0, 1)], 1, memory)
        for path in (ours, theirs):
            command = [sys.executable, shared / "modern/score.py", twin, path]
            print(path.stem, subprocess.run(command, capture_output=True, text=True, check=True).stdout, end="")
