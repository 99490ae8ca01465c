"""How many probes `sweep` judges in a second on one core, and whether its memory grows with their number."""

import json
import os
import tempfile
from pathlib import Path

from timing import LAYERTAP, VERDICTS, megabytes

_SECONDS, _TARGET = (60, 240), 100


def _measure(backend: str, seconds: int, path: Path) -> None:
    """The rate is over all of its time, also that for looking into failures."""
    peak = megabytes([*LAYERTAP, "sweep", "-b", backend, "--seconds", seconds, "--json", path], VERDICTS, every=0.2)
    result = json.loads(path.read_text())
    tried, taken, found = result["tried"], result["seconds"], len(result["findings"]) + len(result["crashes"])
    rates = f"{tried / taken:>8.0f}/s{_TARGET:>8}/s"
    print(f"{f'{backend}, {seconds} s':<22}{tried:>10}{taken:>8.0f} s{found:>10}{rates}{peak:>7.0f} MB", flush=True)


def run() -> None:
    columns = ("probes", "took", "findings", "rate", "at least", "memory")
    print(f"\n{'sweep, on one core':<22}{''.join(f'{each:>10}' for each in columns)}")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    with tempfile.TemporaryDirectory() as folder:
        for backend in ("xnnpack", "onnxruntime"):
            for seconds in _SECONDS:
                _measure(backend, seconds, Path(folder, "result.json"))
    os.sched_setaffinity(0, cores)
