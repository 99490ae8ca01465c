"""Pairing the two models' inputs and outputs, whose names, order and layout may all differ."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping

import numpy as np

from layertap.base.errors import InputError
from layertap.conversion.index import Index, Match
from layertap.conversion.layouts import Layout, channel_moves, interface_layouts, resized
from layertap.conversion.likeness import gap
from layertap.conversion.side import Model, Side
from layertap.graph import Array, Tensor

#: Names that converters hand out by position.
_NUMBERED = re.compile(r"(?i)(identity|output|out|result|(stateful)?partitionedcall|y|t|tensor)?[_:]?\d*(:0)?")
_MOST_WAYS = 24


def _bare(name: str) -> str:
    return re.sub(r"^serving_default_|:0$|[^a-z0-9]", "", name.lower())


def shapes_of(model: Model) -> str:
    def listed(tensors: Mapping[str, Tensor]) -> str:
        shown = [f"{name[:40]!r} {tensor.describe()}" for name, tensor in list(tensors.items())[:6]]
        return ", ".join(shown) + f" and {len(tensors) - 6} more" * (len(tensors) > 6) or "nothing"

    return f"{model.label} takes {listed(model.graph.named_inputs())} and gives {listed(model.graph.named_outputs())}"


def input_layouts(values: Array, tensor: Tensor, may_move_channels: bool) -> list[Layout]:
    """The ways in which these values can go into an input."""
    shape, axes = values.shape, tuple(range(values.ndim))
    if not tensor.dynamic_axes and tensor.rank_known:
        return interface_layouts(shape, tensor.shape, may_move_channels)
    orders = [order for order in channel_moves(values.ndim) if tensor.fits(tuple(shape[axis] for axis in order))]
    orders = orders if may_move_channels else orders[:1]
    found = [Layout(shape, tuple(shape[axis] for axis in order), order, axes) for order in orders]
    return found or interface_layouts(shape, tensor.shape, may_move_channels)


def ways_in(source: Side, converted: Model) -> list[dict[Tensor, Match]]:
    """Each way to feed the converted model with the source's inputs, the likeliest first."""
    theirs, ours = source.model.graph.named_inputs(), converted.graph.named_inputs()
    moves = source.model.graph.format != converted.graph.format
    options: dict[Tensor, list[Match]] = {}
    for position, (name, tensor) in enumerate(ours.items()):
        names = {_bare(name), *(_bare(alias) for alias, own in converted.graph.aliases.items() if own == name)}
        fitting = {
            other: [Match(each, layout) for layout in input_layouts(source.values[each], tensor, moves)]
            for other, each in theirs.items()
            if _can_hold(tensor, source.values[each])
            and (tensor.is_float or tensor.quantization or not each.quantization)
        }
        named = [other for other in fitting if _bare(other) in names and not _NUMBERED.fullmatch(other)]
        nearest = sorted(fitting, key=lambda other: abs(list(theirs).index(other) - position))
        options[tensor] = [match for other in named or nearest for match in fitting[other]]
    ways = list(itertools.islice(_assignments(list(options.items()), frozenset()), _MOST_WAYS))
    if not ways:
        raise InputError(
            f"The inputs can't be paired: {shapes_of(source.model)}; {shapes_of(converted)}. "
            "Give a model and its own conversion, exported for the same shapes."
        )
    return ways


def _can_hold(tensor: Tensor, values: Array) -> bool:
    is_real = tensor.is_float or tensor.quantization is not None
    return is_real or (tensor.is_numeric and np.array_equal(tensor.stored(values), values))


def _assignments(options: list[tuple[Tensor, list[Match]]], used: frozenset[Tensor]) -> Iterator[dict[Tensor, Match]]:
    if not options:
        yield {}
        return
    if len({match.tensor for _, matches in options for match in matches} - used) < len(options):
        return
    (tensor, matches), rest = options[0], options[1:]
    for match in (each for each in matches if each.tensor not in used):
        for others in _assignments(rest, used | {match.tensor}):
            yield {tensor: match, **others}


def pair_outputs(index: Index, converted: Model, values: Mapping[Tensor, Array | None]) -> dict[Tensor, Match]:
    """By a name that means something, and else by their real `values`, which are None where they are not known."""
    source = index.source
    moves = source.model.graph.format != converted.graph.format
    ranked = []
    for place, (name, tensor) in enumerate(converted.outputs.items()):
        own = values[tensor]
        shape = tensor.shape if own is None else own.shape
        for other_place, (other, theirs) in enumerate(source.model.outputs.items()):
            if theirs not in source.values:
                continue
            is_named = name == other and not _NUMBERED.fullmatch(name)
            their_shape = source.values[theirs].shape
            found = interface_layouts(their_shape, shape, moves) or filter(None, [resized(their_shape, shape)])
            for layout in found:
                match = Match(theirs, layout)
                distance = math.inf if own is None else gap(index.values(match), own)
                # Of values that are nothing alike, one is no nearer than another.
                rank = not is_named, layout.converted != shape, min(distance, 0.7), abs(place - other_place)
                ranked.append((rank, tensor, match))
    pairs: dict[Tensor, Match] = {}
    for (_, _, distance, _), tensor, match in sorted(ranked, key=lambda each: each[0]):
        is_free = all(match.tensor is not each.tensor for each in pairs.values())
        if tensor not in pairs and (is_free or not distance):
            pairs[tensor] = match
    return pairs
