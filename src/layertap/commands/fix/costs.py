"""What a rewritten model gives on the real runtime, and what it costs."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from layertap.base.errors import RuntimeFailure
from layertap.graph import Array, Graph, Tensor
from layertap.judging.observation import Sample
from layertap.probing.probe import Probe, Suspect
from layertap.quantization.decibels import decibels
from layertap.reference import Evaluator, Unsupported
from layertap.results.fix import Figures
from layertap.results.quant import OutputLoss

#: An exact run is slow, so only so many samples get one. One inference is timed so often.
_EXACT_SAMPLES, _TIMINGS = 8, 7


def exact_outputs(graph: Graph, samples: Sequence[Sample]) -> list[list[Array]]:
    try:
        return [
            Evaluator().run(graph, [each[name] for name in graph.named_inputs()]) for each in samples[:_EXACT_SAMPLES]
        ]
    except Unsupported:
        return []


def figures(
    suspect: Suspect, graph: Graph, size: int, samples: Sequence[Sample], exact: list[list[Array]], labels: Array | None
) -> Figures | None:
    """Against the `exact` run of the given model. None if the runtime can't run this one."""
    runs, times = [], []
    try:
        with Probe(suspect, graph, False) as probe:
            for sample in samples if labels is not None else samples[:_EXACT_SAMPLES]:
                values = probe.run(sample)
                runs.append([values.get(tensor) for tensor in graph.outputs])
            for _ in range(_TIMINGS):
                probe.run(samples[0])
                times.append(probe.seconds)
    except RuntimeFailure:
        return None
    losses = [
        OutputLoss(
            name,
            _sqnr([(tensor.real(right[slot]), run[slot]) for right, run in zip(exact, runs, strict=False)], tensor),
        )
        for slot, (name, tensor) in enumerate(graph.named_outputs().items())
        if tensor.is_numeric
    ]
    picked = None if labels is None else np.array([np.argmax(np.asarray(run[0])) for run in runs])
    accuracy = None if picked is None else float(np.mean(picked == labels))
    worst = min((loss.sqnr_db for loss in losses if loss.sqnr_db is not None), default=math.nan)
    return Figures(worst, losses, accuracy, None, size, None, statistics.median(times))


def _sqnr(pairs: Sequence[tuple[Array, Array | None]], tensor: Tensor) -> float | None:
    signal = noise = 0.0
    for right, seen in pairs:
        signal += float(np.sum(np.abs(right * 1.0) ** 2))
        fits = seen is not None and seen.size == right.size
        noise += (
            float(np.sum(np.abs(tensor.real(np.reshape(np.asarray(seen), right.shape)) * 1.0 - right) ** 2))
            if fits
            else math.inf
        )
    return decibels(signal, noise if noise == noise else math.inf) if pairs else None
