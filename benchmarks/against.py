"""The same jobs under this checkout and under another one, in turns."""

import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import modern
import peers
import scale
from timing import VERDICTS, Command, alternate, heading, megabytes, row, seconds, start

_THIS = Path(__file__).resolve().parents[1]
#: The rounds of a job stop at about this many seconds.
_SECONDS_A_JOB = 20


def _under(checkout: Path, arguments: Command) -> Command:
    return ["env", f"PYTHONPATH={checkout.resolve() / 'src'}", sys.executable, "-m", "layertap", *arguments]


def _jobs(shared: Path, scratch: Path, folder: Path | None, only: Collection[str]) -> Iterator[tuple[str, Command]]:
    """A label and layertap's arguments for each. Its files are made when its turn comes."""

    def wanted(name: str) -> bool:
        return not only or name in only

    for name, arguments, _, peer, _ in peers.jobs(shared, scratch):
        if not wanted(name):
            continue
        if name == "log" and start(peer).wait():
            print("log: left out, as Arm NN must write it")
        else:
            yield name, arguments
    pairs = shared / "pairs"
    if wanted("quant"):
        for model, twin in ("mnv2_int8.tflite", "mnv2_float.tflite"), ("mnv2_qdq.onnx", "mnv2_float.onnx"):
            yield f"quant: {model}", ["quant", pairs / model, "--float", pairs / twin, "--jobs", 1, "--samples", 64]
    if wanted("samples"):
        yield "samples: 30", ["check", shared / "corpus/tflite/mobilenet_v2_224_int8.tflite", "--samples", 30]
    for kind in ("tflite", "onnx"):
        if wanted("layers"):
            yield f"layers: 5,000 in {kind}", ["check", scale.dense(scratch / f"a.{kind}", 5000, 16)]
        if wanted("weights"):
            yield f"weights: 100 MB in {kind}", ["check", scale.dense(scratch / f"b.{kind}", 32, 1296)]
    if wanted("modern") and folder:
        for name, (model, inputs) in modern.files(folder).items():
            # An older checkout may take minutes over a speech model.
            if name == "minilm" or "modern" in only:
                yield f"modern: {name}", ["check", model, "-i", inputs]


def run(other: Path, shared: Path, modern_folder: Path | None, rounds: int, only: Collection[str]) -> None:
    heading("Two checkouts", "this", "other")
    with tempfile.TemporaryDirectory() as scratch:
        for label, arguments in _jobs(shared, Path(scratch), modern_folder, only):
            commands = [_under(checkout, arguments) for checkout in (_THIS, other)]
            # The first round fills the bytecode cache.
            first = sum(seconds(command, VERDICTS) for command in commands)
            times = alternate(commands, max(1, min(rounds, int(_SECONDS_A_JOB / first))), VERDICTS)
            row(label, times, None, [megabytes(command, VERDICTS) for command in commands])
