"""Measuring a model from its file, on samples that the search has not seen."""

import contextlib
import math
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from layertap import models
from layertap.base.errors import RuntimeFailure
from layertap.graph import Array, Graph, Layer
from layertap.probing.probe import Suspect
from layertap.probing.quiet import quiet_probe
from layertap.quantization.comparison import Comparison
from layertap.quantization.outputs import Yardstick
from layertap.quantization.storage import Storage
from layertap.quantization.trials import Trial, Trials
from layertap.results.fix import Figures

#: Fewer samples than this are not split, and no more than that are searched.
_ENOUGH_TO_SPLIT, _MOST_SEARCHED = 8, 128


def split(numbers: Sequence[int]) -> tuple[list[int], list[int]]:
    """The samples for the search, from all over the data, and those for the proof."""
    if len(numbers) < _ENOUGH_TO_SPLIT:
        return list(numbers), list(numbers)
    # Every second sample would be one class only, where two take turns.
    drawn = np.random.default_rng(0).permutation(len(numbers))[: min(_MOST_SEARCHED, len(numbers) // 2)]
    searched = {numbers[each] for each in drawn}
    return sorted(searched), [each for each in numbers if each not in searched]


@dataclass
class Measured:
    figures: Figures
    #: The noise of the worst part of an output, over what the target allows.
    excess: float
    float_accuracy: float | None = None


@dataclass
class Proof:
    comparison: Comparison
    trials: Trials
    fast: Suspect
    numbers: Sequence[int]
    target_db: float
    #: The position of the output with class scores, and each sample's class.
    scores: int | None
    labels: Array | None
    signature: str | None
    stack: contextlib.ExitStack
    _exact: Callable[[int], list[Array | None]] = field(init=False)

    def __post_init__(self) -> None:
        twin = self.stack.enter_context(quiet_probe(self.fast, self.comparison.twin, self._inner_ends()))
        self._exact = lambda number: self.comparison.outputs(twin.run(self.comparison.twins_inputs(number)))

    def _inner_ends(self) -> list[Layer]:
        twin = self.comparison.twin
        inner = set(self.comparison.ends) - set(twin.outputs)
        return [layer for layer in twin.operations if inner.intersection(layer.outputs)]

    def of(self, graph: Graph) -> Measured | None:
        """Of a graph as it stands. None if the runtime can't run it."""
        try:
            trial = self.trials.run(graph, self.numbers, self._exact)
        except RuntimeFailure:
            return None
        yardstick = Yardstick(trial.sums)
        accuracy, float_accuracy, agreement = self._answers(trial)
        figures = Figures(
            yardstick.worst_db(trial.sums),
            yardstick.losses(trial.sums, [tensor.name for tensor in graph.outputs]),
            accuracy,
            agreement,
            _size(graph),
            trial.integer_kernels if graph.format == "onnx" else _integer_layers(graph),
            trial.seconds,
        )
        return Measured(figures, yardstick.excess(trial.sums, self.target_db), float_accuracy)

    def of_written(self, graph: Graph, suffix: str) -> Measured | None:
        """Of the file that saving the graph gives."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            models.save(graph, path := Path(folder, f"fixed{suffix}"))
            return self.of(models.load(path, self.signature))

    def _answers(self, trial: Trial) -> tuple[float | None, float | None, float | None]:
        """The model's accuracy, the twin's, and their agreement."""
        best = (
            {} if self.scores is None else {n: found for n, each in trial.best.items() if (found := each[self.scores])}
        )
        if not best:
            return None, None, None
        ours, theirs = np.array(list(best.values())).T
        agreement = float(np.mean(ours == theirs))
        if self.labels is None:
            return None, None, agreement
        right = self.labels[list(best)]
        return float(np.mean(ours == right)), float(np.mean(theirs == right)), agreement


def _size(graph: Graph) -> int:
    """That of its file, unless the weights lie elsewhere."""
    path = graph.origin and graph.origin.path
    constants = (tensor for tensor in graph.tensors() if tensor.constant and tensor.is_numeric)
    if path and os.path.isfile(path) and graph.format == "tflite":
        return os.path.getsize(path)
    weights = sum(
        math.prod(tensor.shape) * Storage.of(tensor).bits // 8 for tensor in constants if "int4" not in tensor.dtype
    )
    return max(weights, os.path.getsize(path) if path and os.path.isfile(path) else 0)


def _integer_layers(graph: Graph) -> int:
    """A TFLite layer's types decide its kernel."""
    computing = (layer for layer in graph.operations if layer.operator != "QUANTIZE")
    return sum(any(tensor.quantization and not tensor.is_float for tensor in layer.outputs) for layer in computing)
