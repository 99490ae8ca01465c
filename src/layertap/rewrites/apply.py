"""Making a rewrite in a graph, and asking the exact reference whether it means the same."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from layertap.base.errors import InputError
from layertap.graph import Array, Graph, Layer, Tensor, limits
from layertap.reference import Evaluator, Unsupported
from layertap.rewrites.site import Rewrite, Site

#: Each new layer may round once more, and a rewrite has a few.
_MORE_ROUNDINGS = 4
_ENOUGH_VALUES, _MOST_EXAMPLES = 256, 16


@dataclass(frozen=True)
class Applied:
    graph: Graph
    #: The layer that was replaced, and the layers that stand for it.
    old: Layer
    new: Sequence[Layer]
    #: An example of each tensor, the new ones too.
    values: Mapping[Tensor, Array]


def applied(rewrite: Rewrite, graph: Graph, name: str, values: Mapping[str, Array]) -> Applied | None:
    """For the layer that computes the tensor `name`. `values` go by name, as they may be those of another copy."""
    graph = graph.copy()
    layer = next(each for each in graph.operations if any(tensor.name == name for tensor in each.outputs))
    if not layer.operands:
        return None
    site = Site(
        graph,
        layer,
        {
            tensor: values[tensor.name]
            for tensor in (*layer.operands, *layer.outputs)
            if tensor.name in values and not tensor.constant
        },
    )
    try:
        made = rewrite.function(site)
    except (Unsupported, InputError):
        # The format or the reference lacks the layer that it would take.
        return None
    if not made:
        return None
    results = [made] if isinstance(made, Tensor) else list(made)
    if [each.dtype for each in results] != [each.dtype for each in layer.outputs]:
        return None
    own = dict(zip(results, layer.outputs, strict=True))
    if any(new.quantization != old.quantization for new, old in own.items()):
        return None
    for new in site.layers:
        new.rewire(own)
        new.outputs = [own.get(tensor, tensor) for tensor in new.outputs]
    at = graph.layers.index(layer)
    graph.layers[at : at + 1] = site.layers
    return Applied(graph, layer, site.layers, {own.get(tensor, tensor): each for tensor, each in site.values.items()})


def is_equivalent(change: Applied, other_sizes: bool = False) -> bool:
    """Whether the new layers give the old one's results: on the example, and on other data.

    With `other_sizes`, on data that is larger along the dynamic axes.
    """
    for given in _examples(change, other_sizes):
        values = dict(given)
        try:
            expected = Evaluator().expect(change.old, given)
        except Unsupported:
            continue
        try:
            Evaluator().advance(change.new, values)
        except Unsupported:
            return False
        for result in (each for each in expected if each.tensor.is_numeric):
            seen = values[result.tensor]
            allowance = result.allowance * (_MORE_ROUNDINGS if result.tensor.is_float else 1)
            if seen.shape != result.value.shape:
                return False
            with np.errstate(all="ignore"):
                exact = result.value if result.tensor.is_float or result.tensor.quantization else result.stored
                is_same = (
                    (seen == exact) | np.isnan(exact) | ((np.abs(seen * 1.0 - exact) <= allowance) & (allowance > 0))
                )
            if not is_same.all():
                return False
    return True


def _examples(change: Applied, other_sizes: bool) -> Iterator[dict[Tensor, Array]]:
    """Plain integers are shapes and indices, and stay as they are."""
    own = {tensor: change.values[tensor] for tensor in change.old.operands if tensor in change.values}
    random = np.random.default_rng(0)
    if not other_sizes:
        yield own
    smallest = min((values.size for values in own.values()), default=1)
    # On a few values, two different layers may agree by chance.
    for turn in range(min(_MOST_EXAMPLES, 2 + _ENOUGH_VALUES // max(1, smallest))):
        given = dict(own)
        for tensor, values in own.items():
            grows = tensor.dynamic_axes if tensor.rank_known else range(values.ndim)
            shape = [size + (other_sizes and axis in grows) for axis, size in enumerate(values.shape)]
            if tensor.quantization:
                given[tensor] = np.asarray(random.integers(*limits(tensor.dtype), shape, endpoint=True)).astype(
                    values.dtype
                )
            elif tensor.is_float and (values.size > 4 or tensor is change.old.operands[0]):
                size = 8 ** (turn % 2) * max(1.0, float(np.abs(values[np.isfinite(values)]).max(initial=0)))
                given[tensor] = tensor.stored(np.asarray(random.uniform(-size, size, shape)))
        yield given
