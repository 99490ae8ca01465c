"""How many probes `sweep` judges in a second on one core, and whether its memory grows with their number."""

import json
import os
import tempfile
from pathlib import Path

from timing import LAYERTAP, VERDICTS, megabytes

_FEW, _MANY, _TARGET = 2000, 8000, 100


def _sweep(backend: str, probes: int, folder: str) -> tuple[float, float]:
    """Its seconds, with those for looking into failures, and its peak memory."""
    path = Path(folder, "result.json")
    peak = megabytes([*LAYERTAP, "sweep", "-b", backend, "--probes", probes, "--json", path], VERDICTS, every=0.2)
    return json.loads(path.read_text())["seconds"], peak


def run() -> None:
    print(f"\n{'sweep, on one core':<22}{'in all':>10}{'further':>10}{'at least':>10}{_FEW:>10}{_MANY:>10}{'ratio':>7}")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    with tempfile.TemporaryDirectory() as folder:
        for backend in ("xnnpack", "onnxruntime"):
            (shorter, small), (seconds, large) = (_sweep(backend, probes, folder) for probes in (_FEW, _MANY))
            memory = f"{small:>7.0f} MB{large:>7.0f} MB{large / small:>7.2f}"
            # Each fault is looked into once, however many probes follow.
            further = (_MANY - _FEW) / (seconds - shorter)
            print(f"{backend:<22}{_MANY / seconds:>8.0f}/s{further:>8.0f}/s{_TARGET:>8}/s{memory}", flush=True)
    os.sched_setaffinity(0, cores)
