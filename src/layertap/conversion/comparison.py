"""One inference of both models, from their inputs to the places where they part."""

import math
from dataclasses import dataclass

from layertap.conversion.index import Index, Match
from layertap.conversion.interface import pair_outputs, ways_in
from layertap.conversion.kinship import refuse_strangers
from layertap.conversion.partings import Parting, part_at
from layertap.conversion.rounding import Agreement, agreement, last_rounding, storable
from layertap.conversion.search import Mend, Search
from layertap.conversion.side import Model, Side, exact_run
from layertap.conversion.walk import Walk
from layertap.graph import Tensor

#: After so many layers without a pair, the search starts, so that the rest of the model isn't run on wrong values.
_PATIENCE = 24
#: The rounding of short floats or integers soon adds up to as much as a small fault, which would then pair again.
_PATIENCE_IF_FEW_BITS = 2


@dataclass(frozen=True)
class Comparison:
    walk: Walk
    inputs: dict[Tensor, Match]
    outputs: dict[Tensor, Match]
    partings: list[Parting]


def compare(source: Side, converted: Model) -> Comparison:
    index = Index(source)
    walks = ((_begun(index, converted, inputs), inputs) for inputs in ways_in(source, converted))
    walk, inputs = next(walks)
    outputs = _outputs_if_alike(walk)
    while outputs is None and (other := next(walks, None)):
        outputs = _outputs_if_alike(other[0])
        if outputs is not None or _first_pairs(other[0]) > _first_pairs(walk):
            walk, inputs = other
    # Few bits round so much that a real fault may not show at the outputs.
    if outputs is not None and not _has_few_bits(walk):
        next(walk.stalls(math.inf))
        for tensor, match in outputs.items():
            if tensor not in walk.pairs:
                walk.anchor(tensor, match, _as_given(walk, tensor, match))
        return Comparison(walk, inputs, outputs, [])
    partings = _inner_partings(walk)
    outputs = _paired_outputs(walk)
    if not partings:
        refuse_strangers(walk, outputs)
    while mend := _wrong_output(walk, outputs):
        partings.append(part_at(walk, Search(walk).narrowed(mend)))
        partings += _inner_partings(walk)
        outputs = _paired_outputs(walk)
    return Comparison(walk, inputs, outputs, partings)


def _begun(index: Index, converted: Model, inputs: dict[Tensor, Match]) -> Walk:
    given = {tensor: index.values(match) for tensor, match in inputs.items()}
    stored = {tensor: tensor.stored(each * 1.0 if tensor.quantization else each) for tensor, each in given.items()}
    return Walk(index, exact_run(converted, stored), inputs)


def _first_pairs(walk: Walk) -> int:
    trial = walk.fork()
    next(trial.stalls(_PATIENCE))
    return sum(pair.is_telling for pair in trial.pairs.values())


def _outputs_if_alike(walk: Walk) -> dict[Tensor, Match] | None:
    """The outputs' pairs, if the converted model's own run gives them all within a last rounding."""
    side, ends = walk.side, walk.model.outputs.values()
    if not ends or not all(tensor in side.values for tensor in ends):
        return None
    outputs = pair_outputs(walk.index, walk.model, {tensor: side.real(tensor) for tensor in ends})
    is_alike = all(tensor in outputs and _as_given(walk, tensor, outputs[tensor]).agrees for tensor in ends)
    return outputs if is_alike else None


def _as_given(walk: Walk, tensor: Tensor, match: Match) -> Agreement:
    theirs = storable(tensor, walk.index.values(match))
    unit = max(walk.model.precision.unit, walk.source.model.precision.unit)
    return agreement(walk.side.real(tensor), theirs, last_rounding((tensor, match.tensor), theirs, unit), None)


def _inner_partings(walk: Walk) -> list[Parting]:
    """Run to the end, mending each place after which something pairs again."""
    partings, patience = [], _PATIENCE_IF_FEW_BITS if _has_few_bits(walk) else _PATIENCE
    while mend := next(filter(None, (Search(walk).find() for _ in walk.stalls(patience))), None):
        partings.append(part_at(walk, Search(walk).narrowed(mend)))
    return partings


def _has_few_bits(walk: Walk) -> bool:
    return any(model.precision.is_short or model.is_quantized for model in (walk.model, walk.source.model))


def _paired_outputs(walk: Walk) -> dict[Tensor, Match]:
    return pair_outputs(walk.index, walk.model, {tensor: walk.real(tensor) for tensor in walk.model.outputs.values()})


def _wrong_output(walk: Walk, outputs: dict[Tensor, Match]) -> Mend | None:
    """The first that is not the source's, in its order. The others are paired on the way."""
    for tensor, match in outputs.items():
        pair = walk.pairs.get(tensor)
        if tensor in walk.mended or (pair and pair.match == match):
            continue
        found = walk.compare(tensor, match)
        if not found.agrees:
            return Mend(tensor, match)
        if pair is None:
            walk.anchor(tensor, match, found)
    return None
