"""Why a layer loses much. Each possible cause is applied alone to the float layer, on the float model's own data."""

import contextlib
import math
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from layertap.commands.quant.bench import Bench, Pair, Point, Values
from layertap.commands.quant.figures import comparable
from layertap.commands.quant.statistics import decibels, span
from layertap.commands.quant.units import real_values
from layertap.dialects.quantized import FIXED_RANGE
from layertap.graph import Array, Constant, Layer, numpy_type
from layertap.reference import Evaluator, Unsupported
from layertap.results.quant import LOW_DB, Kind, LayerLoss, LossFinding

#: A cause must by itself make half of that much noise.
_CAUSE_DB = LOW_DB + 3
#: Converters give a range of about 1e-6 to a tensor that is 0 in exact arithmetic.
_NEGLIGIBLE = 1e-5


def suspects(pair: Pair, rows: Sequence[LayerLoss]) -> dict[Point, LayerLoss]:
    low = (row.own_sqnr_db is not None and row.own_sqnr_db < LOW_DB for row in rows)
    return {point: row for point, row, is_low in zip(pair.points, rows, low, strict=True) if is_low}


def with_quantized_constants(point: Point, slots: Iterable[int]) -> Layer:
    """The float layer, with the quantized model's values in these slots."""
    assert point.unit and point.match
    theirs = point.match.chain[0]
    layer = theirs.layer.copy()
    for slot in slots:
        old = theirs.learned[slot]
        values = old.stored(real_values(point.unit.learned[slot])).astype(numpy_type(old.dtype))
        layer.inputs[slot] = replace(old, name=f"{old.name}/{layer.index}", constant=Constant(values), source=None)
    return layer


def _noises(pair: Pair, point: Point, own: Values, floats: Values) -> tuple[dict[str, float], Array]:
    theirs = pair.twins and pair.twins.tensors.get(point.tensor)
    exact = theirs.real(floats[theirs]) if theirs else own[point.tensor].astype(np.float64)
    noises, tensor = {"signal": np.sum(exact**2)}, point.tensor
    if tensor.quantization:
        inside = np.clip(exact, *span(tensor)[2:])
        noises["clipping"] = np.sum((exact - inside) ** 2)
        noises["coarse"] = np.sum((inside - tensor.real(tensor.stored(exact))) ** 2)
    for kind, slots in comparable(point).items():
        if slots and pair.twins and point.match and theirs:
            layers = [with_quantized_constants(point, slots), *(each.layer for each in point.match.chain[1:])]
            with contextlib.suppress(Unsupported):
                Evaluator().advance(pair.with_twins_constants(layers), values := ChainMap({}, floats))
                noises[kind] = np.sum((exact - theirs.real(values[theirs])) ** 2)
    return {kind: float(noise) for kind, noise in noises.items()}, exact


def find(
    bench: Bench, low: Mapping[Point, LayerLoss], samples: Iterable[Mapping[str, Array]], random: bool
) -> list[LossFinding]:
    """The findings, worst first. Sets the status and note of each row in `low`."""
    pair, noises = bench.pair, defaultdict[Point, Counter[str]](Counter)
    spans = defaultdict[Point, list[float]](list)

    def add(given: Mapping[str, Array]) -> None:
        _, own, floats = bench.run(given)
        for point in (each for each in low if each.tensor in own):
            found, exact = _noises(pair, point, own, floats)
            noises[point].update(found)
            spans[point] += [float(exact.min()), float(exact.max())]

    for given in samples if low else ():
        add(given)
    findings = []
    for point, row in low.items():
        signal = noises[point].pop("signal", 0)
        cause, noise = max(noises[point].items(), key=lambda item: item[1], default=("", 0))
        unit, source = point.unit, point.unit.data[0] if point.unit and point.unit.data else None
        at_input = unit is None or (unit.converts and source in pair.graph.inputs and source.is_float)
        of_range = cause in ("clipping", "coarse") and not at_input
        if all(abs(each) < _NEGLIGIBLE for each in (*spans[point], *span(point.tensor)[2:])) and not at_input:
            row.note = "its values are the float model's rounding noise"
        elif decibels(signal, noise) >= _CAUSE_DB:
            row.status, row.note = "unchecked", "no cause explains its loss; `layertap check` tests the runtime"
        elif of_range and unit and unit.operator in FIXED_RANGE and _is_power_of_two(span(point.tensor)[0]):
            row.note = "its range is set by its operator"
        elif (
            of_range
            and unit
            and not unit.learned
            and {t.quantization == point.tensor.quantization for t in unit.data} == {True}
        ):
            row.note = "it inherits its range"
        elif random and cause in ("clipping", "coarse"):
            row.status, row.note = "unchecked", "random inputs say nothing about a range; give real data with -i"
        else:
            row.status = "fault"
            findings.append(_finding(point, row, "input" if at_input else cause, spans[point]))  # type: ignore[arg-type]
    if inputs := [each for each in findings if each.kind == "input"]:
        # On data that it wasn't made for, no range of the model means anything.
        findings = [*inputs, *(each for each in findings if each.kind in ("weights", "bias"))]
    blamed = {each.tensors[0] for each in findings}
    for row in low.values() if findings else ():
        if row.status != "ok" and row.tensors[0] not in blamed:
            row.status, row.note = "unchecked", "another layer's fault may cause its loss; mend that first"
    return sorted(findings, key=lambda each: (each.kind != "input", each.own_sqnr_db))


def _is_power_of_two(scale: float) -> bool:
    """As prescribed scales are; 1/255 passes for 1/256."""
    return abs(math.log2(scale) - round(math.log2(scale))) < 0.01


def _finding(point: Point, row: LayerLoss, kind: Kind, seen: list[float]) -> LossFinding:
    seen = seen + (row.data_range or []) * (kind != "coarse")
    wanted, have = [min(*seen, 0), max(*seen, 0)], "{:.4g} to {:.4g}".format(*span(point.tensor)[2:])
    want = "{:.4g} to {:.4g}".format(*wanted)
    weights = point.unit.learned.values() if point.unit else ()
    shared = any(t.quantization and t.quantization.per_tensor and len(t.shape) > 1 for t in weights)
    cause, remedy = {
        "input": (
            f"The data runs from {want}, but the model was calibrated for {have}.",
            "Preprocess as in calibration: check the scaling, --mean and --std.",
        ),
        "clipping": (
            f"Its range, {have}, is too narrow: {row.clipped or 0:.1%} of the values are clipped.",
            f"Calibrate on data like this, which wants {want}.",
        ),
        "coarse": (
            f"Its range, {have}, is too wide: the values span {row.levels_used or 0:.1%} of its levels.",
            f"Calibrate without outliers, as the data wants {want}, or give this layer 16 bits.",
        ),
        "weights": (
            f"Its weights are {row.weight_sqnr_db or 0:.1f} dB from the twin's"
            + ", with one scale for all channels" * shared
            + ".",
            "Quantize the weights per channel."
            if shared
            else "Give the weights more bits, or keep the layer in float.",
        ),
        "bias": (
            f"Its bias is not the twin's: its SQNR is {row.bias_sqnr_db or 0:.1f} dB.",
            "Quantize the bias again, with input scale times weight scale.",
        ),
    }[kind]
    layers = [] if row.index is None else [row.index]
    of_range = kind not in ("weights", "bias")
    return LossFinding(
        kind,
        layers,
        [row.operator],
        row.tensors,
        row.subgraph,
        row.own_sqnr_db or 0.0,
        cause,
        remedy,
        wanted if of_range else None,
    )
