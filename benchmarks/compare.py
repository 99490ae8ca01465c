"""Time layertap beside the scripts that users write by hand, as whole processes in one run.

Usage: python benchmarks/compare.py [--shared FOLDER] [--rounds N] [JOB ...]
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

LAYERTAP = [sys.executable, "-m", "layertap"]


@dataclass(frozen=True)
class Job:
    name: str
    ours: list[object]
    peer: list[object]
    #: The most that our time may be, as a multiple of the peer's.
    target: float


def jobs(shared: Path, scratch: Path) -> list[Job]:
    model = shared / "corpus/tflite/mobilenet_v2_224_int8.tflite"
    # The baselines take real values and quantize them themselves.
    pixels = np.load(shared / "corpus/feeds/mobilenet_v2_224_int8.npz")["input"]
    np.save(sample := scratch / "x.npy", (pixels - np.float32(127)) / 127.5)
    np.save(pixel_file := scratch / "pixels.npy", pixels)

    def baseline(name: str) -> list[object]:
        return [sys.executable, shared / "baselines" / name]

    dump = [*LAYERTAP, "run", model, "-i", sample, "--all-layers", "--dump", scratch / "ours.npz"]
    armnn = ["/usr/bin/python3", Path(__file__).with_name("armnn_debug.py"), model, pixel_file]
    # The peer runs first, and leaves the log that layertap then checks.
    log = scratch / "armnn.log"
    write_log = ["sh", "-c", 'exec "$@" > "$0"', log, *armnn]
    onnx_model = shared / "pairs/mnv2_float.onnx"
    np.save(planar := scratch / "nchw.npy", np.load(sample).transpose(0, 3, 1, 2))
    polygraphy = ["sh", shared / "baselines/pg_compare.sh", onnx_model, onnx_model, planar, 1]
    return [
        Job("onnx", [*LAYERTAP, "check", onnx_model, "-i", planar], polygraphy, 1 / 3),
        Job("dump", dump, [*baseline("hand_dump.py"), model, sample, 1, scratch / "peer.npz"], 1.5),
        Job("log", [*LAYERTAP, "check", model, "--observed", log], write_log, 1.0),
        Job("records", [*LAYERTAP, "run", model, "-i", pixel_file, "--debug"], armnn, 1.0),
        Job(
            "check",
            [*LAYERTAP, "check", model, "-i", sample],
            [*baseline("hand_compare.py"), model, model, sample, 1],
            2.5,
        ),
    ]


def start(command: list[object]) -> subprocess.Popen[bytes]:
    # The shell baselines look for polygraphy on the path.
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.Popen(
        list(map(str, command)), env=os.environ | path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def seconds(command: list[object]) -> float:
    began = time.perf_counter()
    if start(command).wait() not in (0, 1):
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return time.perf_counter() - began


def megabytes(command: list[object]) -> float:
    """The peak resident memory of the process and of its children, added up. Linux only."""
    process, peaks = start(command), {}
    while process.poll() is None:
        with contextlib.suppress(OSError, IndexError):
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            for pid in (process.pid, *children):
                peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
        time.sleep(0.002)
    return sum(peaks.values()) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="JOB")
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    if not (arguments.shared / "baselines").is_dir():
        sys.exit(f"{arguments.shared} has no baselines. Give the folder with the corpus and baselines as --shared.")
    print(f"{'job':<12}{'layertap':>10}{'peer':>9}{'ratio':>7}{'target':>8}{'layertap':>11}{'peer':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        for job in jobs(arguments.shared, Path(scratch)):
            if arguments.names and job.name not in arguments.names:
                continue
            # The memory runs warm the caches. Alternating the rest spreads the machine's noise over both.
            peer_memory, memory = megabytes(job.peer), megabytes(job.ours)
            rounds = [(seconds(job.ours), seconds(job.peer)) for _ in range(arguments.rounds)]
            ours, peer = map(statistics.median, zip(*rounds, strict=True))
            times = f"{ours:>8.2f} s{peer:>7.2f} s{ours / peer:>7.2f}{job.target:>8.2f}"
            print(f"{job.name:<12}{times}{memory:>8.0f} MB{peer_memory:>6.0f} MB", flush=True)


if __name__ == "__main__":
    main()
