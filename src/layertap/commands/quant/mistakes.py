"""Quantization mistakes that show without any data."""

from collections.abc import Iterator

import numpy as np

from layertap.dialects import dialect
from layertap.dialects.quantized import DATA_AND_BIAS
from layertap.graph import Graph, limits
from layertap.quantization.pairing.units import Unit, units
from layertap.results.info import Mistake


def _problems(unit: Unit) -> Iterator[tuple[str, str]]:
    for tensor in (*unit.learned.values(), *unit.layer.outputs):
        if (own := tensor.quantization) and not tensor.is_float:
            low, high = limits(tensor.dtype)
            if not (np.isfinite(own.scale) & (own.scale > 0)).all():
                yield tensor.name, "a scale is not a positive number"
            if own.zero_point.min() < low or own.zero_point.max() > high:
                yield tensor.name, f"a zero point is outside {tensor.dtype}"
    weights, bias = unit.learned.get(1), unit.learned.get(unit.bias_slot or -1)
    if unit.operator not in DATA_AND_BIAS or not (weights and weights.quantization and unit.data):
        return
    data = unit.data[-1].quantization
    if data and unit.layer.format == "tflite" and weights.dtype == "int8" and weights.quantization.zero_point.any():
        yield weights.name, "int8 weights have a zero point, which convolution kernels take to be 0"
    if data and bias and bias.quantization:
        wanted, found = data.scale.flat[0] * weights.quantization.scale.astype(np.float64), bias.quantization.scale
        # Runtimes ignore the recorded scale, or refuse the model when it is 2% off.
        if (wanted.size == found.size or 1 in (wanted.size, found.size)) and wanted.all():
            ratios = (found / wanted).ravel()
            if abs((ratio := ratios[np.abs(ratios - 1).argmax()]) - 1) > 0.02:
                yield bias.name, f"the bias scale is {ratio:.3g} times input scale times weight scale"


def mistakes(graph: Graph) -> list[Mistake]:
    found = units(dialect(graph).grouped(graph))
    return [Mistake(unit.layer.index, unit.layer.operator, *each) for unit in found for each in _problems(unit)]
