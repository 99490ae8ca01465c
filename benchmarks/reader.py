"""Whether our own reader of TFLite's tensors and buffers still pays, against the generated one alone."""

import statistics
import sys
import time
from collections.abc import Collection
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema
from timing import alternate, heading, row

from layertap.models.tflite.unpacking import unpack

_OURS = "import layertap.cli as c; c.script()"
# The module is replaced before the reader imports it. Importing it here would load NumPy before the worker starts.
_GENERATED = f"""
import sys, types
def unpack(content):
    from ai_edge_litert import schema_py_generated as schema
    return schema.ModelT.InitFromPackedBuf(content, 0)
sys.modules["layertap.models.tflite.unpacking"] = types.SimpleNamespace(unpack=unpack)
{_OURS}
"""


def _unpacking_times(content: bytes, rounds: int) -> list[float]:
    times: dict[object, list[float]] = {}
    for _ in range(rounds):
        for reader in (unpack, schema.ModelT.InitFromPackedBuf):
            began = time.perf_counter()
            reader(content)
            times.setdefault(reader, []).append(time.perf_counter() - began)
    return [statistics.median(taken) for taken in times.values()]


def run(shared: Path, scratch: Path, rounds: int, only: Collection[str]) -> None:
    model = shared / "corpus/tflite/mobilenet_v2_224_int8.tflite"
    heading("Reading a flatbuffer", "ours", "generated")
    row("unpacking alone", _unpacking_times(model.read_bytes(), rounds), None)
    dump = ["run", model, "--all-layers", "-d", scratch / "a.npz"]
    commands = [[sys.executable, "-c", program, *dump] for program in (_OURS, _GENERATED)]
    row("a whole dump", alternate(commands, rounds), 1)
