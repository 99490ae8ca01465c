"""Why a layer loses much. Each possible cause is applied alone to the float layer, on the float model's own data."""

import contextlib
import math
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from layertap.commands.quant.bench import Bench
from layertap.commands.quant.statistics import span
from layertap.dialects.quantized import FIXED_RANGE
from layertap.graph import Array, Constant, Layer, Tensor, numpy_type
from layertap.quantization.decibels import decibels
from layertap.quantization.pairing.pair import Pair, Point, Values, comparable
from layertap.quantization.pairing.units import real_values
from layertap.reference import Evaluator, Unsupported
from layertap.results.quant import LOW_DB, Kind, LayerLoss, LossFinding

#: A cause must by itself make half of that much noise.
CAUSE_DB = LOW_DB + 3
#: Converters give a range of about 1e-6 to a tensor that is 0 in exact arithmetic.
_NEGLIGIBLE = 1e-5


def suspects(pair: Pair, rows: Sequence[LayerLoss]) -> dict[Point, LayerLoss]:
    low = (row.own_sqnr_db is not None and row.own_sqnr_db < LOW_DB for row in rows)
    return {point: row for point, row, is_low in zip(pair.points, rows, low, strict=True) if is_low}


def _with_quantized_constants(point: Point, slots: Iterable[int]) -> Layer:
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
            layers = [_with_quantized_constants(point, slots), *(each.layer for each in point.match.chain[1:])]
            with contextlib.suppress(Unsupported):
                Evaluator().advance(pair.with_twins_constants(layers), values := ChainMap({}, floats))
                noises[kind] = np.sum((exact - theirs.real(values[theirs])) ** 2)
    return {kind: float(noise) for kind, noise in noises.items()}, exact


@dataclass(frozen=True)
class OwnLoss:
    """A tensor with a low own SQNR, and the finding that it is unless its harm to the outputs says otherwise."""

    tensor: Tensor
    finding: LossFinding


def find(
    bench: Bench, low: Mapping[Point, LayerLoss], samples: Iterable[Mapping[str, Array]], random: bool
) -> list[OwnLoss]:
    """Those with a cause, worst first. Each other row in `low` gets its status and a note."""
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
        elif decibels(signal, noise) >= CAUSE_DB:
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
            finding = _finding(point, row, "input" if at_input else cause, spans[point])  # type: ignore[arg-type]
            findings.append(OwnLoss(point.tensor, finding))
    return sorted(findings, key=lambda each: (each.finding.kind != "input", each.finding.own_sqnr_db))


def _is_power_of_two(scale: float) -> bool:
    """As prescribed scales are; 1/255 passes for 1/256."""
    return abs(math.log2(scale) - round(math.log2(scale))) < 0.01


def _finding(point: Point, row: LayerLoss, kind: Kind, seen: list[float]) -> LossFinding:
    """Its remedy is the one that the layer's own values bear out."""
    seen = seen + (row.data_range or []) * (kind != "coarse")
    wanted, (low, high) = [min(*seen, 0), max(*seen, 0)], span(point.tensor)[2:]
    want, have = "{:.4g} to {:.4g}".format(*wanted), f"{low:.4g} to {high:.4g}"
    is_other_range = kind == "clipping" or not 0.5 < (wanted[1] - wanted[0]) / (high - low) < 1.1
    remedy = f"Calibrate on data like this, which wants {want}." if is_other_range else "Give its output 16 bits."
    if kind == "input" and is_other_range:
        cause = f"The data runs from {want}, but the model was calibrated for {have}."
        remedy = "Preprocess as in calibration: check the scaling, --mean and --std."
    elif kind == "clipping":
        cause = f"Its range, {have}, is too narrow: {row.clipped or 0:.1%} of the values are clipped."
    elif kind in ("weights", "bias"):
        cause, remedy = f"It loses most by its {kind}, compared with the twin's.", ""
    elif is_other_range:
        cause = f"Its range, {have}, is too wide: the values span {row.levels_used or 0:.1%} of its levels."
    else:
        kind, cause = "coarse", f"A few large values set its range, {have}, and leave the others too few levels."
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
