"""A place where the two models part, with all that is needed to say why."""

from dataclasses import dataclass

from layertap.conversion.index import Match
from layertap.conversion.rounding import Agreement
from layertap.conversion.search import Mend
from layertap.conversion.side import Values, rearranges
from layertap.conversion.walk import Pair, Walk
from layertap.graph import Array, Layer, Tensor

_LONGEST_CHAIN = 3


@dataclass(frozen=True)
class Parting:
    tensor: Tensor
    match: Match
    agreement: Agreement
    #: The tensor's real values, if it could be computed, and the source's in the same layout.
    own: Array | None
    theirs: Array
    #: On each side, the layers that make the tensor from values that agree.
    layers: list[Layer]
    source_layers: list[Layer]
    #: The source's layers again, on to the tensor of the match if that is their result in another order.
    to_the_match: list[Layer]
    #: What the converted layers read.
    given: Values
    #: Later layers that are as likely to be at fault.
    after: list[Layer]
    #: Set if the tensor is one of the source's, but not the one that its readers need.
    instead: Pair | None


def part_at(walk: Walk, mend: Mend) -> Parting:
    """Note what is wrong there, and put the source's value in, so that the walk can go on."""
    tensor, match, model = mend.tensor, mend.match, walk.model
    instead, found = walk.pairs.get(tensor), walk.compare(tensor, match)
    own = instead.own if instead else walk.real(tensor)
    layers = model.behind([tensor], walk.is_settled)
    root = walk.index.roots.get(match.tensor, match.tensor)
    is_new = root not in walk.taken
    if instead or all(map(rearranges, layers)):
        layers = _made_again(walk, tensor)
    making = walk.source.model.behind([root], walk.is_settled) if is_new else []
    moving = _moves_to(walk, match.tensor)
    source_layers, to_the_match = making or moving, [*making, *moving]
    given = {each: walk.values[each] for layer in layers for each in layer.operands if each in walk.values}
    following = walk.following(tensor)
    walk.undo(following)
    walk.anchor(tensor, match, found)
    walk.mended.add(tensor)
    if instead:
        after = [layer for layer in following if tensor in layer.operands][:1]
    else:
        after = _idle_layers(walk, tensor, root) if is_new else []
    theirs = walk.index.values(match)
    return Parting(tensor, match, found, own, theirs, layers, source_layers, to_the_match, given, after, instead)


def _made_again(walk: Walk, tensor: Tensor) -> list[Layer]:
    """The last layers that only handed on the tensor's values, with the one that first made them."""
    layers: list[Layer] = []
    while len(layers) < _LONGEST_CHAIN and (layer := walk.model.producers[tensor]).is_operation:
        layers.insert(0, layer)
        if not rearranges(layer) or layer.operands[0] not in walk.model.producers:
            break
        tensor = layer.operands[0]
    return layers


def _moves_to(walk: Walk, tensor: Tensor) -> list[Layer]:
    """The source's layers that only lay out the values of the tensor's root as it has them."""
    later_kin = walk.index.kin[walk.index.roots[tensor]][1:] if tensor in walk.index.roots else []
    return walk.source.model.behind([tensor], lambda each: each not in later_kin) if tensor in later_kin else []


def _idle_layers(walk: Walk, tensor: Tensor, root: Tensor) -> list[Layer]:
    """The next layers, as far as they leave the source's value as it is: a lost bias or factor looks like that."""
    trial, chain, kept = walk.fork(), list[Layer](), 0
    while len(chain) < _LONGEST_CHAIN and len(readers := walk.model.readers[tensor]) == 1 and readers[0].is_operation:
        pairs = trial.step(readers[0])
        if len(pairs) != 1 or walk.index.roots[pairs[0].match.tensor] is not root:
            break
        chain.append(readers[0])
        # An Identity is often what is left of a layer that the converter dropped.
        kept = kept if rearranges(readers[0]) and readers[0].operator != "Identity" else len(chain)
        tensor = readers[0].outputs[0]
    return chain[:kept]
