"""Timing whole processes, and printing ratios."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

LAYERTAP = [sys.executable, "-m", "layertap"]
Command = Sequence[object]
#: The statuses of a command that ran to its end: nothing found, a fault, and no full answer.
VERDICTS = (0, 1, 3)


def start(command: Command) -> subprocess.Popen[bytes]:
    # The shell baselines look for polygraphy on the path.
    own = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "ORT_DISABLE_TELEMETRY": "1"}
    return subprocess.Popen(
        [*map(str, command)], env=os.environ | own, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def _require(status: int, command: Command, allowed: Sequence[int]) -> None:
    if status not in allowed:
        sys.exit(f"Status {status} from: {' '.join(map(str, command))}")


def seconds(command: Command, statuses: Sequence[int] = (0,)) -> float:
    began = time.perf_counter()
    _require(start(command).wait(), command, statuses)
    return time.perf_counter() - began


def _resident(pid: int | str) -> int:
    try:
        children = [
            each for task in Path(f"/proc/{pid}/task").iterdir() for each in (task / "children").read_text().split()
        ]
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) + sum(map(_resident, children))
    except OSError:
        return 0


def megabytes(command: Command, statuses: Sequence[int] = (0,), every: float = 0.004) -> float:
    """The peak of the resident memory of the process and all below it, mapped files included. Linux only."""
    process, peak = start(command), 0
    while process.poll() is None:
        peak = max(peak, _resident(process.pid))
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(every)
    _require(process.returncode, command, statuses)
    return peak * os.sysconf("SC_PAGESIZE") / 2**20


def alternate(commands: Sequence[Command], rounds: int, statuses: Sequence[int] = (0,)) -> list[float]:
    """The median time of each. Taking turns spreads the machine's noise over all."""
    times = [[seconds(command, statuses) for command in commands] for _ in range(rounds)]
    return [*map(statistics.median, zip(*times, strict=True))]


def heading(title: str, first: str, second: str) -> None:
    print(f"\n{title:<40}{first:>10}{second:>10}{'ratio':>7}{'at most':>9}{first:>11}{second:>10}{'ratio':>7}")


def row(name: str, times: Sequence[float], target: float | None, memory: Sequence[float] = ()) -> None:
    limit = f"{target:.2f}" if target else ""
    text = f"{name:<40}{times[0]:>8.3f} s{times[1]:>8.3f} s{times[0] / times[1]:>7.2f}{limit:>9}"
    print(
        text + (f"{memory[0]:>8.0f} MB{memory[1]:>7.0f} MB{memory[0] / memory[1]:>7.2f}" if memory else ""), flush=True
    )
