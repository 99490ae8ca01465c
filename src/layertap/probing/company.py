"""A layer that is wrong only after others. A runtime may fuse them in spite of their taps, and compute those apart."""

from collections.abc import Sequence
from dataclasses import replace

from layertap.backends.real import RealBackend
from layertap.base.wording import ranges
from layertap.dialects import constant_layers
from layertap.graph import Graph, Layer
from layertap.judging.fault import Fault
from layertap.judging.judge import Rules
from layertap.probing.probe import Suspect
from layertap.probing.shrinking import shrink
from layertap.probing.smallest_case import Reduction, cut_case

#: So many faults are run again, each with up to so many of the layers before it.
_MOST_FAULTS, _MOST_LAYERS = 4, 12


def with_company(suspect: Suspect, graph: Graph, faults: Sequence[Fault], rules: Rules) -> list[Fault]:
    """The pattern of a fault without a cause names the other layers that it needs."""
    if rules.stateful or not isinstance(suspect.runtime.backend(suspect.backend), RealBackend):
        return list(faults)
    unexplained = [each for each in faults if each.kind == "kernel" and len(each.layers) == 1 and not each.cause]
    found = []
    for fault in faults:
        if any(fault is each for each in unexplained[:_MOST_FAULTS]) and (
            others := _needed(suspect, graph, fault, rules)
        ):
            numbers = [layer.index for layer in others if layer.index is not None]
            words = f"only after layer{'s' * (len(numbers) > 1)} {ranges(numbers)}, which the runtime may fuse with it"
            fault = replace(fault, pattern="; ".join(filter(None, [fault.pattern, words])))
        found.append(fault)
    return found


def _needed(suspect: Suspect, graph: Graph, fault: Fault, rules: Rules) -> list[Layer]:
    if fault.evidence is None or fault.layers[0].subgraphs:
        return []
    observed, reduction = fault.evidence.observed, Reduction(suspect, replace(rules, cells=0), graph, {}, fault)

    def shows(layers: list[Layer]) -> bool:
        return reduction.shows(cut_case(graph, layers, observed)) is not None

    group = _nearest_before(graph, fault.layers[0])
    if len(group) == 1 or shows(list(fault.layers)) or not shows(group):
        return []
    return [layer for layer in shrink(group, fault.layers, shows) if layer not in fault.layers]


def _nearest_before(graph: Graph, last: Layer) -> list[Layer]:
    """With `last`, in the graph's order."""
    producers, moving = graph.producers(), set(graph.operations) - constant_layers(graph)
    reached = [last]
    for layer in reached:
        before = dict.fromkeys(producers[tensor] for tensor in layer.operands if tensor in producers)
        reached += [each for each in before if each in moving and each not in reached]
        if len(reached) > _MOST_LAYERS:
            break
    return [layer for layer in graph.operations if layer in reached[: _MOST_LAYERS + 1]]
