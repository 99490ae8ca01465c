"""Which of a comparison's differences are findings, and which only leave a doubt."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from layertap.conversion.comparison import Comparison, compare
from layertap.conversion.float_twin import float_twin
from layertap.conversion.likeness import gap
from layertap.conversion.partings import Parting
from layertap.conversion.rounding import Noise, agreement, differences, last_rounding
from layertap.conversion.side import Model, Side, real
from layertap.conversion.walk import Pair, Walk
from layertap.graph import Layer, Tensor
from layertap.judging.distance import peak
from layertap.judging.fault import output_names
from layertap.reference import PRECISIONS
from layertap.results.diff import DiffFinding

#: With more layers than this that compute something, a difference is not narrowed down.
_LARGE_REGION = 8
#: In a region of more layers than this, a cause settles which of them is at fault.
_SMALL_REGION = 4
_MOST_CAUSES = 2
#: Outputs that differ by more than this share differ: in float32 (40 dB), and with fewer bits (20 dB, as for `quant`).
_HARM, _HARM_IF_NARROW = 0.01, 0.1
#: In a model that the converter quantized, only an own error above this share is a finding.
_GROSS = 0.25
#: ONNX's converter to float16 clamps constants to this by default.
_CLAMPED_AT = 1e4


@dataclass
class Verdicts:
    findings: list[DiffFinding] = field(default_factory=list)
    #: The converted model's layers that could not be judged, and why.
    unchecked: dict[Layer, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def verdicts(comparison: Comparison, sample: int) -> Verdicts:
    walk, found = comparison.walk, Verdicts()
    partings = [each for each in comparison.partings if not each.agreement.agrees]
    if walk.hands_over:
        partings = _not_of_quantization(walk, partings, found)
    is_harmless = bool(partings) and _is_short_and_harmless(comparison)
    for parting in partings:
        if reason := _why_unknown(walk, parting):
            found.unchecked |= dict.fromkeys(parting.layers, reason)
        elif is_harmless and _may_be_narrowing(walk, parting):
            found.notes.append(f"{parting.tensor.name!r} differs by more than rounding, but the outputs don't.")
        else:
            found.findings.append(_finding(walk, parting, sample))
    found.doubts += _unpaired(comparison)
    if not found.findings and not found.unchecked and not walk.hands_over:
        _add_accumulated(comparison, found, sample)
    return found


def _is_gross(parting: Parting) -> bool:
    return parting.own is None or gap(parting.own, parting.theirs) > _GROSS


def _not_of_quantization(walk: Walk, partings: list[Parting], found: Verdicts) -> list[Parting]:
    """Those that are gross, and stay so in a float copy of the converted model. A bad range can do any harm."""
    gross = [*filter(_is_gross, partings)]
    if not gross:
        return []
    twin = Model(walk.model.label, float_twin(walk, _GROSS), walk.model.stand_in)
    if twin.is_quantized:
        reason = "it differs grossly, and its integer operators don't show whether their ranges are to blame"
        found.unchecked |= {layer: reason for parting in gross for layer in parting.layers}
        return []
    in_float = [each for each in compare(walk.source, twin).partings if _is_gross(each)]
    indices = {layer.index for parting in in_float for layer in (*parting.layers, *parting.after)}
    return [each for each in gross if any(layer.index in indices for layer in each.layers)]


def _why_unknown(walk: Walk, parting: Parting) -> str | None:
    for side, layers in ((walk.side, parting.layers), (walk.source, parting.source_layers)):
        for layer in layers:
            if layer in side.stood_in:
                return f"the reference has no {layer.operator}, so the difference here may be a runtime's"
    if parting.own is None:
        reasons = (walk.side.failed[layer] for layer in parting.layers if layer in walk.side.failed)
        return next(reasons, "it can't be computed on the source's values")
    return None


def _may_be_narrowing(walk: Walk, parting: Parting) -> bool:
    """Whether the difference is slight, or the source has a number here that a converter to float16 would clamp."""
    operands = (tensor for layer in parting.source_layers for tensor in layer.operands)
    constants = (walk.source.values.get(each, each.data) for each in operands if each not in walk.source.model.data)
    peaks = [peak(values) for values in constants if values is not None and values.dtype.kind == "f"]
    is_clamped = any(each and not PRECISIONS["float16"].tiny < each < _CLAMPED_AT for each in peaks)
    return is_clamped or gap(np.asarray(parting.own), parting.theirs) <= _HARM


def _is_short_and_harmless(comparison: Comparison) -> bool:
    """Whether a model with short floats gives outputs that their rounding alone explains."""
    walk, side = comparison.walk, comparison.walk.side
    if not (walk.model.precision.is_short and comparison.outputs):
        return False
    noise = Noise(side, side.values, comparison.inputs.__contains__, walk.source.model)
    for tensor, match in comparison.outputs.items():
        theirs = walk.index.values(match)
        if tensor not in side.values or gap(side.real(tensor), theirs) > _HARM:
            return False
        least = last_rounding((tensor, match.tensor), theirs, 0.0)
        if not agreement(side.real(tensor), theirs, least, lambda draw: [noise.shift(tensor, draw)]).agrees:  # noqa: B023
            return False
    return True


def _finding(walk: Walk, parting: Parting, sample: int) -> DiffFinding:
    # A healthy pair never pays for importing the causes.
    from layertap.conversion.causes.explain import causes_of, pattern_of

    causes = causes_of(walk, parting)
    layers = [*_still_suspect(walk, parting.layers), *parting.after] or walk.model.readers[parting.tensor]
    if len(layers) > _SMALL_REGION:
        layers = [layer for layer in layers if any(cause.layer is layer for cause in causes)] or layers
    layers = [layer for layer in layers if layer.is_operation]
    is_large = sum(map(walk.computes, layers)) > _LARGE_REGION
    source_layers = _still_suspect(walk, parting.source_layers)
    return DiffFinding(
        "region" if is_large else "conversion",
        [layer.index or 0 for layer in layers],
        output_names(layers),
        walk.model.graph.index,
        output_names(source_layers) or [parting.match.tensor.name],
        [layer.index or 0 for layer in source_layers],
        _summary(parting),
        "; or ".join(cause.words for cause in causes[:_MOST_CAUSES]) or None,
        pattern_of(parting),
        sample,
    )


def _still_suspect(walk: Walk, layers: list[Layer]) -> list[Layer]:
    """Without those that later pairs have cleared, such as the making of a mask that many layers read."""
    return [layer for layer in layers[:-1] if walk.vouched.isdisjoint(layer.outputs)] + layers[-1:]


def _summary(parting: Parting) -> str:
    own, theirs = np.asarray(parting.own), parting.theirs
    if own.shape != theirs.shape:
        return f"its output has shape {list(own.shape)}, and the source's {list(theirs.shape)}"
    errors = differences(own, theirs)
    wrong = np.count_nonzero(errors > parting.agreement.could_hide)
    counted = f"{wrong:,} of {own.size:,} elements differ" if wrong else "its elements differ by more than rounding"
    if not np.isfinite(errors).all():
        return f"{counted}, and {np.count_nonzero(~np.isfinite(errors)):,} are NaN or infinite on one side only"
    return f"{counted}, by up to {parting.agreement.error:.3g}; the source's values reach {peak(theirs):.3g}"


def _unpaired(comparison: Comparison) -> Iterator[str]:
    walk = comparison.walk
    source, roots = walk.source, walk.index.roots
    for layer, reason in source.failed.items():
        yield f"The source's {layer.operator} {layer.name!r} can't be computed: {reason}"
    taken = {roots.get(match.tensor, match.tensor) for match in comparison.outputs.values()}
    ours, theirs = (side.model.graph.named_outputs() for side in (walk.side, source))
    for name, tensor in theirs.items():
        is_known = tensor in source.values or tensor.constant
        if is_known and roots.get(tensor, tensor) not in taken and not _has_fixed_twin(tensor, source, walk.side):
            yield f"No output of the converted model stands for the source's {name!r} {tensor.describe()}"
    for name, tensor in ours.items():
        is_paired = tensor in comparison.outputs or tensor in walk.pairs or _has_fixed_twin(tensor, walk.side, source)
        if not is_paired and not source.failed:
            yield f"Nothing in the source stands for the output {name!r} {tensor.describe()}"


def _has_fixed_twin(output: Tensor, side: Side, other: Side) -> bool:
    """Converters fold an output that depends on no input, such as a detector's anchors, into a constant."""
    for twin in other.model.graph.outputs:
        own, theirs = side.values.get(output, output.data), other.values.get(twin, twin.data)
        if own is None or theirs is None or not (output.is_numeric and twin.is_numeric):
            continue
        if (output.constant or twin.constant) and own.size == theirs.size:
            own, theirs = real(output, own).ravel(), real(twin, theirs).ravel()
            if agreement(own, theirs, last_rounding((output, twin), theirs, 0.0), None).agrees:
                return True
    return False


def drift(walk: Walk, tensor: Tensor, pair: Pair) -> float:
    """The distance from the source's values when each model runs by itself, as a share of them."""
    if tensor not in walk.side.values:
        return np.inf
    own, theirs = walk.side.real(tensor), walk.index.values(pair.match)
    if own.shape != theirs.shape or not np.isfinite(differences(own, theirs)).all():
        return np.inf
    return gap(own, theirs) if tensor.is_float or tensor.quantization else float(not np.array_equal(own, theirs))


def _add_accumulated(comparison: Comparison, found: Verdicts, sample: int) -> None:
    """Every layer may be within rounding, and the outputs still differ."""
    walk = comparison.walk
    sides = walk.model, walk.source.model
    limit = _HARM_IF_NARROW if any(each.precision.is_short or each.is_quantized for each in sides) else _HARM
    ends = {
        tensor: drift(walk, tensor, replace(walk.pairs[tensor], match=match))
        for tensor, match in comparison.outputs.items()
    }
    if max(ends.values(), default=0) <= limit:
        return
    worst = max(ends, key=ends.__getitem__)
    drifts = {tensor: min(1.0, drift(walk, tensor, pair)) for tensor, pair in walk.pairs.items() if pair.layers}

    def rise(tensor: Tensor) -> float:
        starts = walk.model.starts(walk.pairs[tensor].layers)
        return drifts[tensor] - max((drifts.get(each, 0.0) for each in starts), default=0.0)

    pair = walk.pairs[steepest := max(drifts, key=rise)]
    summary = f"rounding adds up, most at {steepest.name!r}, until the output {worst.name!r} differs"
    if not walk.model.precision.is_short or not worst.is_float:
        found.doubts.append(f"Each layer agrees, but {summary}. Try another input")
        return
    numbers, theirs = ([layer.index or 0 for layer in each] for each in (pair.layers, pair.source_layers))
    source = output_names(pair.source_layers) or [pair.match.tensor.name]
    subgraph = walk.model.graph.index
    found.findings.append(
        DiffFinding("precision", numbers, output_names(pair.layers), subgraph, source, theirs, summary, sample=sample)
    )
