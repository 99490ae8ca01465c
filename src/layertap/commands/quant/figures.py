"""From a tensor's sums to its figures."""

import math

import numpy as np

from layertap.commands.quant import statistics as at
from layertap.commands.quant.bench import Pair, Point
from layertap.commands.quant.statistics import Totals, decibels, span
from layertap.commands.quant.units import real_values
from layertap.graph import INPUT, limits
from layertap.results.quant import LayerLoss


def comparable(point: Point) -> dict[str, list[int]]:
    """The slots of the weights and of the bias that have a twin of the same shape."""
    slots: dict[str, list[int]] = {"weights": [], "bias": []}
    if point.unit and point.match and all(each.operator != "BatchNormalization" for each in point.match.chain):
        theirs = point.match.chain[0].learned
        for slot, tensor in point.unit.learned.items():
            if slot in theirs and theirs[slot].shape == tensor.shape:
                slots["bias" if slot == point.unit.bias_slot else "weights"].append(slot)
    return slots


def _constant_sqnr(point: Point, slots: list[int]) -> float | None:
    if not (slots and point.unit and point.match):
        return None
    pairs = [(real_values(point.match.chain[0].learned[slot]), real_values(point.unit.learned[slot])) for slot in slots]
    return decibels(sum(float(np.sum(a**2)) for a, _ in pairs), sum(float(np.sum((a - b) ** 2)) for a, b in pairs))


def _loss(sums: list[float], first: int) -> tuple[float, float | None, float, float]:
    signal, noise, total, peak = sums[first : first + 4]
    lengths = math.sqrt(signal * sums[at.ENERGY])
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
