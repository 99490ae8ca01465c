"""Which rewrite a faulty layer gets."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from layertap.dialects.onnx_qdq import group_of
from layertap.graph import Array, Graph, Layer
from layertap.judging.fault import Fault
from layertap.reference.examples import example_values
from layertap.rewrites.apply import Applied, applied, is_equivalent
from layertap.rewrites.barriers import FUSED
from layertap.rewrites.site import REWRITES, Rewrite

_MOST_OFFERS = 8


@dataclass(frozen=True)
class Step:
    rewrite: Rewrite
    #: A tensor of the layer that it is for. Names are the same in a model and in a part of it.
    name: str


#: One rewrite; or two, where the first makes the second possible.
Plan = Sequence[Step]


def example(graph: Graph, sample: Mapping[str, Array]) -> dict[str, Array]:
    """Every tensor of an exact run, by name."""
    inputs = {tensor: sample[name] for name, tensor in graph.named_inputs().items()}
    return {tensor.name: values for tensor, values in example_values(graph, inputs=inputs).items()}


def carried_out(plan: Plan, graph: Graph, values: Mapping[str, Array]) -> list[Applied] | None:
    """The graph after each step. None if one doesn't apply, or changes what its layer means."""
    changes: list[Applied] = []
    for step in plan:
        change = applied(step.rewrite, changes[-1].graph if changes else graph, step.name, values)
        if change is None or not is_equivalent(change):
            return None
        values = {**values, **{tensor.name: each for tensor, each in change.values.items()}}
        changes.append(change)
    return changes


def _members(layer: Layer) -> list[Layer]:
    """The file's own layers. A quantized group's operator comes first."""
    group = group_of(layer)
    return [group.core, *filter(None, group.dequantizers), *group.tail] if group else [layer]


def plans(
    fault: Fault, graph: Graph, values: Mapping[str, Array], allows: Callable[[Applied], bool]
) -> Iterator[tuple[Plan, list[Applied]]]:
    """Those that the reference finds equivalent in `graph`: first what answers the cause, then what costs least."""
    names = [member.outputs[0].name for layer in fault.layers for member in _members(layer) if member.outputs]
    cause = FUSED if fault.kind == "fusion" else fault.cause or ""
    # Of the answers, a catch-all is no better than any other rewrite.
    rewrites = sorted(REWRITES, key=lambda each: not (len(each.answers) > 1 and re.search(each.answers, cause)))
    is_alone = len(names) == 1 and fault.kind != "fusion"
    rewrites = [each for each in rewrites if not (is_alone and each.answers == FUSED)]
    singles: list[tuple[Plan, list[Applied]]] = []
    for rewrite, name in itertools.product(rewrites, names):
        if (changes := carried_out(plan := [Step(rewrite, name)], graph, values)) and allows(changes[-1]):
            singles.append((plan, changes))
            yield plan, changes
    for first, (change,) in singles:
        inner = [layer.outputs[0].name for layer in change.new if layer.operator == change.old.operator]
        for rewrite, name in itertools.product(rewrites, inner[:1]):
            both = [*first, Step(rewrite, name)]
            if (
                rewrite is not first[0].rewrite
                and (changes := carried_out(both, graph, values))
                and allows(changes[-1])
            ):
                yield both, changes


def most_general(
    offered: Iterable[Plan], graph: Graph, values: Mapping[str, Array]
) -> tuple[Plan, list[Applied], bool] | None:
    """The first that also holds for other sizes of the dynamic axes, or else the first; and which of these it is."""
    is_dynamic, fallback = any(tensor.dynamic_axes for tensor in graph.inputs), None
    for plan in itertools.islice(offered, _MOST_OFFERS):
        if changes := carried_out(plan, graph, values):
            if not is_dynamic or all(is_equivalent(change, other_sizes=True) for change in changes):
                return plan, changes, True
            fallback = fallback or (plan, changes, False)
    return fallback


def adds_no_float(change: Applied) -> bool:
    had_floats = any(tensor.is_float for tensor in change.old.outputs)
    return had_floats or not any(tensor.is_float for layer in change.new for tensor in layer.outputs)
