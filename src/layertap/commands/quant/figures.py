"""From a tensor's sums to its figures."""

import math

import numpy as np

from layertap.commands.quant import statistics as at
from layertap.commands.quant.statistics import Totals, span
from layertap.graph import INPUT, limits
from layertap.quantization.decibels import decibels
from layertap.quantization.pairing.pair import Pair, Point, comparable
from layertap.quantization.pairing.units import real_slices
from layertap.results.quant import LayerLoss


def _constant_sqnr(point: Point, slots: list[int]) -> float | None:
    if not (slots and point.unit and point.match):
        return None
    signal = noise = 0.0
    for slot in slots:
        theirs, ours = point.match.chain[0].learned[slot], point.unit.learned[slot]
        for exact, rounded in zip(real_slices(theirs), real_slices(ours), strict=True):
            rounded = rounded - exact
            signal += float(np.vdot(exact, exact))
            noise += float(np.vdot(rounded, rounded))
    return decibels(signal, noise)


def _loss(sums: list[float], first: int) -> tuple[float, float | None, float, float]:
    signal, noise, total, peak = sums[first : first + 4]
    lengths = math.sqrt(signal * sums[at.ENERGY]) if math.isfinite(noise) else 0
    cosine = min(1.0, (signal + sums[at.ENERGY] - noise) / 2 / lengths) if lengths else None
    return decibels(signal, noise), cosine, peak, total / sums[at.COUNT]


def figures(pair: Pair, point: Point, totals: Totals | None) -> LayerLoss:
    tensor, layer = point.tensor, point.unit and point.unit.layer
    row = LayerLoss(layer.index if layer else None, layer.operator if layer else INPUT, [tensor.name], pair.graph.index)
    twin = pair.twins and pair.twins.tensors.get(tensor)
    row.twin = twin.name if twin else None
    row.weight_sqnr_db, row.bias_sqnr_db = (_constant_sqnr(point, slots) for slots in comparable(point).values())
    if totals is None:
        row.note = "it has no float result to compare with"
        return row
    sums = totals.sums.tolist()
    row.status = "ok"
    row.own_sqnr_db, row.own_cosine, row.own_max_error, row.own_mean_error = _loss(sums, at.OWN)
    if twin:
        row.sqnr_db, row.cosine, row.max_error, row.mean_error = _loss(sums, at.ACCUMULATED)
    row.clipped, row.data_range = sums[at.CLIPPED] / sums[at.COUNT], [-sums[at.LOWEST] + 0.0, sums[at.HIGHEST]]
    row.worst_channel, row.worst_sample = int(totals.channels.argmax()), -totals.worst[1]
    if tensor.quantization:
        low, high = limits(tensor.dtype)
        row.levels_used = (sums[at.HIGH_LEVEL] + sums[at.LOW_LEVEL] + 1) / (high - low + 1)
        row.range, row.histogram = [*span(tensor)[2:]], totals.histogram.tolist()
    return row
