"""Telling two unrelated models from a conversion that is wrong throughout."""

import numpy as np

from layertap.base.errors import InputError
from layertap.conversion.index import Match
from layertap.conversion.interface import shapes_of
from layertap.conversion.likeness import fingerprint, gap, print_distances
from layertap.conversion.side import Model, is_weight
from layertap.conversion.walk import Walk
from layertap.graph import Array, Tensor

#: Outputs nearer than this share, or weights with fingerprints so near, are not so by chance.
_ALIKE_OUTPUTS, _ALIKE_WEIGHTS = 0.1, 0.005


def refuse_strangers(walk: Walk, outputs: dict[Tensor, Match]) -> None:
    """For a walk that has reached the end, and found nothing to mend."""
    source, converted = walk.source.model, walk.model
    if walk.source.failed or walk.side.failed or not (source.outputs and converted.outputs):
        return
    if any(pair.is_telling and pair.layers for pair in walk.pairs.values()):
        return
    own = {tensor: np.asarray(walk.real(tensor)) for tensor in outputs}
    distances = [gap(walk.index.values(match), own[tensor]) for tensor, match in outputs.items()]
    if min(distances, default=1) < _ALIKE_OUTPUTS:
        return
    ours, theirs = _weights(converted), _weights(source)
    shared = sum(any(n == m and print_distances(a, b) < _ALIKE_WEIGHTS for m, b in theirs) for n, a in ours)
    if shared and 2 * shared >= len(ours):
        return
    # One layer that is wrong looks just like another model, and so does all that a dump of only the ends can show.
    says_little = sum(map(walk.computes, converted.graph.operations)) < 3 or not ours
    says_little |= source.is_recorded and len(source.graph.operations) <= len(source.graph.outputs)
    if outputs and says_little:
        return
    raise InputError(
        f"These are unrelated models: no layer's values agree, nor do their weights. {shapes_of(source)}; "
        f"{shapes_of(converted)}. Give a model and its own conversion."
    )


def _weights(model: Model) -> list[tuple[int, Array]]:
    """The size and the fingerprint of each. Vectors are left out, as folding changes them."""
    constants = (each for each in model.graph.tensors() if is_weight(each) and (each.is_float or each.quantization))
    found = [each.real(np.asarray(each.data)) for each in constants if sum(size > 1 for size in each.shape) > 1]
    return [(values.size, fingerprint(values)) for values in found]
