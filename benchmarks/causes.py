"""What seeking causes adds to a check of MobileNetV2 with three faults."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

import layertap as lt
from layertap.backends.catalog import open_backend
from layertap.backends.planted import Planted
from layertap.commands.check.job import open_job
from layertap.commands.check.options import CheckOptions
from layertap.commands.check.whole import check_job
from layertap.graph import Array, Constant

_MOST_ROUNDS, _TARGET = 3, 3.0
#: What is done to the weights. The second is in no catalogue, so every mistake is tried.
_DAMAGES: dict[str, Callable[[Array], Array]] = {
    "mirrored kernels": lambda weights: weights[:, ::-1, ::-1],
    "shuffled weights": lambda weights: np.random.default_rng(0).permutation(weights.ravel()).reshape(weights.shape),
}


def _measure(path: Path, words: str, rounds: int) -> None:
    windowed = [each for each in lt.load(path).operations if "CONV" in each.operator and each.operands[1].shape[1] > 1]
    chosen = {windowed[at].outputs[0].name for at in (0, 2, -1)}

    def damage(graph: lt.Graph) -> None:
        for layer in (each for each in graph.operations if each.outputs[0].name in chosen):
            values = np.ascontiguousarray(_DAMAGES[words](np.asarray(layer.operands[1].data)))
            layer.inputs[1] = replace(layer.operands[1], constant=Constant(values), source=None)

    times: dict[bool, list[float]] = {True: [], False: []}
    with open_backend("xnnpack") as real, open_job(path, Planted(real, damage), None, CheckOptions()) as job:
        for seeks in (True, False) * rounds:
            began = time.perf_counter()
            result = check_job(replace(job, rules=replace(job.rules, seeks_causes=seeks))).result
            times[seeks].append(time.perf_counter() - began)
            assert len(result.findings) == len(chosen)
    seeking, plain = map(statistics.median, times.values())
    print(f"{f'{path.stem}, {words}':<44}{seeking:>8.2f} s{plain:>8.2f} s{seeking - plain:>8.2f} s{_TARGET:>8.2f} s")


def run(shared: Path, rounds: int) -> None:
    print(f"\n{'check, with three faults':<44}{'causes':>10}{'without':>10}{'more':>10}{'at most':>10}")
    for path in (shared / "corpus/tflite/mobilenet_v2_224_int8.tflite", shared / "pairs/mnv2_float.tflite"):
        for words in _DAMAGES:
            _measure(path, words, min(rounds, _MOST_ROUNDS))
