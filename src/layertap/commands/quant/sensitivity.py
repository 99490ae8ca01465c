"""What each layer's quantization costs at the output, simulated in the float twin."""

import bisect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from layertap.commands.quant.bench import Pair, Point, quiet_probe, twin_inputs
from layertap.commands.quant.causes import with_quantized_constants
from layertap.commands.quant.figures import comparable
from layertap.commands.quant.statistics import decibels
from layertap.dialects.quantized import can_convert, conversion
from layertap.graph import Array, Graph, Layer
from layertap.probing.probe import Suspect
from layertap.results.quant import GOAL_DB, QuantResult


def _simulated(twin: Graph, chosen: Collection[Point]) -> Graph:
    """The twin with these layers' quantized weights, and with their outputs rounded."""
    heads = {point.match.chain[0].layer: point for point in chosen if point.match}
    tails = {point.match.chain[-1].layer: point for point in chosen if point.match}
    layers: list[Layer] = []
    for layer in twin.layers:
        head, tail = heads.get(layer), tails.get(layer)
        slots = [slot for each in comparable(head).values() for slot in each] if head else []
        layers.append(with_quantized_constants(head, slots) if head else layer.copy())
        if tail and len(layer.outputs) == 1 and layer.outputs[0].dtype == "float32" and can_convert(layer, tail.tensor):
            output = layer.outputs[0]
            exact = layers[-1].outputs[0] = replace(output, name=f"{output.name}/exact", source=None)
            stored = replace(
                exact, name=f"{output.name}/stored", dtype=tail.tensor.dtype, quantization=tail.tensor.quantization
            )
            layers += [conversion(layer, exact, stored), conversion(layer, stored, output)]
    return Graph(layers, format=twin.format)


def add_sensitivity(result: QuantResult, pair: Pair, suspect: Suspect, samples: Sequence[Mapping[str, Array]]) -> None:
    assert pair.twins
    twin, inputs = pair.twins.graph, [twin_inputs(pair, given) for given in samples]
    if twin.format == "onnx":
        # Otherwise it would fuse the simulated rounding with the layers around it.
        suspect = replace(
            suspect, options=replace(suspect.options, model_options={suspect.backend: {"level": "disable"}})
        )

    def outputs(chosen: Collection[Point]) -> list[list[Array]]:
        with quiet_probe(suspect, _simulated(twin, chosen), False) as probe:

            def run(sample: Mapping[str, Array]) -> list[Array]:
                values = probe.run(sample)
                return [tensor.real(values[tensor]).ravel() for tensor in twin.outputs if tensor.is_float]

            return [*map(run, inputs)]

    exact = outputs(())

    def sqnr(chosen: Collection[Point]) -> float:
        """That of the worst output."""
        both = zip(zip(*exact, strict=True), zip(*outputs(chosen), strict=True), strict=True)
        joined = [(np.concatenate(a), np.concatenate(b)) for a, b in both]
        return min(
            (decibels(a @ a, (a - b) @ (a - b)) if a.size == b.size else -np.inf for a, b in joined), default=np.inf
        )

    effects = {}
    for point, row in zip(pair.points, result.layers, strict=True):
        if point.match:
            effects[point] = row.sensitivity_db = sqnr([point])
    ranked = sorted(effects, key=effects.__getitem__)
    count = bisect.bisect_left(range(len(ranked)), True, key=lambda kept: sqnr(ranked[kept:]) >= GOAL_DB)
    layers = [point.match.chain[0].layer for point in ranked[:count] if point.match]
    result.keep_in_float = [layer.name if twin.format == "onnx" else layer.outputs[0].name for layer in layers]
