"""From a parting to its cause, and to where in the tensor the difference lies."""

import numpy as np

from layertap.causes.pattern import pattern
from layertap.conversion.causes import borrowed, mistakes, numbers, steps
from layertap.conversion.causes.half import Cause, Half
from layertap.conversion.likeness import is_telling
from layertap.conversion.partings import Parting
from layertap.conversion.side import real
from layertap.conversion.walk import Walk
from layertap.dialects import channel_axis
from layertap.graph import Tensor
from layertap.judging.distance import peak
from layertap.reference import FLOAT32, Exact, Expected
from layertap.reference.allowance import MASK

#: The most particular first. Each is tried on both halves before the next.
_FAMILIES = (
    borrowed.of_options,
    borrowed.of_constants,
    steps.of_skipping,
    mistakes.of_definitions,
    numbers.of_numbers,
    mistakes.of_kernels,
    steps.of_activations,
    steps.of_scale_and_offset,
)
#: Every change runs the whole region, and in a longer one, many would fit.
_LONGEST = 16
#: If rounding explains more than this share of the largest value, nearly any change would fit.
_WIDEST = 1 / 4


def causes_of(walk: Walk, parting: Parting) -> list[Cause]:
    """All that the first family with any finds, on one side."""
    if parting.own is None or not is_telling(parting.theirs) or len(parting.layers) > _LONGEST:
        return []
    converted, source = _halves(walk, parting)
    if converted.allowance > _WIDEST * peak(parting.theirs):
        return []
    seen = _seen_in_the_source(walk, parting)
    # What the search saw is verified already, and only an option or a constant says more.
    for family in _FAMILIES[:2] if seen else _FAMILIES:
        # A mistake is best told of the source's layer, and a number of the converted one.
        sides = [(source, converted), (converted, source)]
        for half, other in sides if family is mistakes.of_kernels else reversed(sides):
            with np.errstate(all="ignore"):
                if len(half.layers) <= _LONGEST and (found := list(dict.fromkeys(family(half, other)))):
                    return found
    return [seen] if seen else []


def _halves(walk: Walk, parting: Parting) -> tuple[Half, Half]:
    own, theirs, match = np.asarray(parting.own), parting.theirs, parting.match
    allowance = max(parting.agreement.could_hide, 2.0**-18 * peak(np.where(theirs.real > -MASK, theirs, 0)))
    converted = Half(walk.side, False, parting.layers, parting.given, parting.tensor, own, theirs, allowance)
    source, end, target = walk.source, match.tensor, match.layout.undo(own)
    return converted, Half(source, True, parting.to_the_match, source.values, end, source.real(end), target, allowance)


def _seen_in_the_source(walk: Walk, parting: Parting) -> Cause | None:
    """For a tensor that has values of the source, but not those that its readers need."""
    if parting.instead is None or not parting.instead.agreement.agrees:
        return None
    has, needs = (walk.index.roots[each.tensor] for each in (parting.instead.match, parting.match))
    if has is needs:
        return Cause("it has the source's values in another order: a transposition is missing, extra or wrong")
    read = {walk.index.roots.get(tensor) for layer in parting.source_layers for tensor in layer.operands}
    if has in read:
        names = [_called(layer.operator, layer.outputs[0]) for layer in parting.source_layers]
        return Cause(f"the source's {' and '.join(names[:4])} {'is' if len(names) == 1 else 'are'} missing")
    return Cause(f"it holds the source's {has.name[:60]!r} where {needs.name[:60]!r} is needed")


def _called(operator: str, output: Tensor) -> str:
    return f"step to {output.name[:60]!r}" if operator in ("module", "code") else operator


def pattern_of(parting: Parting) -> str | None:
    if parting.own is None:
        return None
    if parting.own.shape != parting.theirs.shape:
        return "shape"
    if not parting.layers or parting.own.dtype.kind == "c":
        return None
    tensor = Tensor(parting.tensor.name, parting.own.shape, "float64")
    expected = Expected(tensor, Exact(real(tensor, parting.theirs).astype(np.float64)), FLOAT32)
    axis = channel_axis(parting.layers[-1], parting.own.ndim)
    with np.errstate(all="ignore"):
        return (
            "; ".join(pattern(expected, parting.own.astype(np.float64), parting.agreement.could_hide, axis, None))
            or None
        )
