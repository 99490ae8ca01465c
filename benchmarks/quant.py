"""What one more sample of `layertap quant` costs on MobileNetV2, beside its floor and its peers.

A cost is the slope between a short and a long run of the whole process, so start-up is left out. layertap's runs have a
multiple of 32 samples, so that the search for causes, which takes 32, is left out too.
"""

import statistics
import sys
from collections.abc import Collection
from pathlib import Path

import numpy as np
from timing import LAYERTAP, VERDICTS, heading, megabytes, row, seconds, start

import layertap as lt

_LOOP = "layertap.commands.quant._loop"
_RATIOS = [
    ("one core", "hand_quant.py", 1),
    ("one core", "the floor", 1.5),
    ("no compiler", "hand_quant.py", None),
    ("two cores", "one core", 1 / 1.7),
    ("one core", "aeq_quant.py", None),
    ("ONNX, two cores", "ort_quant.py", 0.1),
    ("ONNX, one core", "ort_quant.py", None),
]


def _without(*modules: str) -> list[str]:
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    return [sys.executable, "-c", f"{hide}; import layertap.cli as c; c.script()"]


def _signed(path: Path, folder: Path) -> Path:
    """ai-edge-quantizer needs a signature."""
    from ai_edge_litert import schema_py_generated as schema

    graph = lt.load(path)
    model = graph.origin.model
    ends = [[schema.TensorMapT(b"x", int(each[0]))] for each in (model.subgraphs[0].inputs, model.subgraphs[0].outputs)]
    model.signatureDefs = model.signatureDefs or [schema.SignatureDefT(*ends, b"serving_default")]
    lt.save(graph, folder / path.name)
    return folder / path.name


def run(shared: Path, scratch: Path, rounds: int, only: Collection[str]) -> None:
    pairs, peers = shared / "pairs", shared / "baselines"
    values = np.random.default_rng(0).random((1000, 224, 224, 3), np.float32) * 2 - 1
    np.save(nhwc := scratch / "nhwc.npy", values)
    np.save(nchw := scratch / "nchw.npy", np.ascontiguousarray(values[:320].transpose(0, 3, 1, 2)))
    tflite, onnx = (
        [pairs / "mnv2_float.tflite", pairs / "mnv2_int8.tflite"],
        [pairs / "mnv2_float.onnx", pairs / "mnv2_qdq.onnx"],
    )

    def ours(program: list, models: list, data: Path, jobs: int) -> list:
        return [*program, "quant", models[1], "--float", models[0], "-i", data, "--jobs", jobs, "--samples"]

    runs = {
        "hand_quant.py": ([sys.executable, peers / "hand_quant.py", *tflite, nhwc], 32, 192),
        "one core": (ours(LAYERTAP, tflite, nhwc, 1), 32, 192),
        "the floor": ([sys.executable, Path(__file__).with_name("quant_floor.py"), *tflite], 32, 192),
        "two cores": (ours(LAYERTAP, tflite, nhwc, 2), 64, 384),
        "no compiler": (ours(_without(_LOOP), tflite, nhwc, 1), 32, 96),
        "ort_quant.py": ([sys.executable, peers / "ort_quant.py", *onnx, nchw], 2, 18),
        "ONNX, two cores": (ours(LAYERTAP, onnx, nchw, 2), 64, 320),
        "ONNX, one core": (ours(LAYERTAP, onnx, nchw, 1), 32, 128),
    }
    if (
        start(
            [sys.executable, "-c", "from ai_edge_quantizer.utils.validation_utils import ValidationErrorMetric"]
        ).wait()
        == 0
    ):
        runs["aeq_quant.py"] = (
            [sys.executable, peers / "aeq_quant.py", *(_signed(each, scratch) for each in tflite), nhwc],
            4,
            24,
        )
    found: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(min(rounds, 3)):
        for name, (command, few, many) in runs.items():
            statuses = VERDICTS if "quant" in command else (0,)
            found[name].append(
                (seconds([*command, many], statuses) - seconds([*command, few], statuses)) / (many - few)
            )
    costs = {name: statistics.median(each) for name, each in found.items()}
    memory = {name: megabytes([*command, few], VERDICTS) for name, (command, few, _) in runs.items()}
    heading("One more sample of quant", "first", "second")
    for first, second, target in _RATIOS:
        if second in costs:
            row(f"{first} / {second}", [costs[first], costs[second]], target, [memory[first], memory[second]])
        else:
            print(f"{second}: left out, as it needs ai-edge-quantizer 0.10")
    longer, shorter = ([*runs["one core"][0], count] for count in (1000, 100))
    both = [[measure(each, VERDICTS) for each in (longer, shorter)] for measure in (seconds, megabytes)]
    row("1,000 samples / 100", both[0], 12, both[1])
