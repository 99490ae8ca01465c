"""Whether a faulty layer gives the same result each time."""

import contextlib
from collections.abc import Mapping, Sequence

from layertap.base.errors import RuntimeFailure
from layertap.dialects import is_stateful
from layertap.graph import Array, Graph, Tensor
from layertap.judging.evidence import Scene
from layertap.probing.probe import Probe, Subject


def unsteady(subject: Subject, graph: Graph, scenes: Sequence[Scene]) -> set[Tensor]:
    """The tensors that change while their layers' inputs don't. Memory that was never set changes with the process."""
    found: set[Tensor] = set()
    if not scenes or any(map(is_stateful, graph.operations)):
        return found
    first = scenes[0].observed
    sample = {name: first[tensor] for name, tensor in graph.named_inputs().items()}
    taps = [layer for layer in graph.operations if not first.keys().isdisjoint(layer.outputs)]
    backend = subject.runtime.backend(subject.backend)
    with contextlib.suppress(RuntimeFailure), backend.afresh(), Probe(subject, graph, taps) as probe:
        again = probe.run(sample)
        for scene in scenes:
            given = [t for layer in scene.replay.layers for t in layer.operands if t in scene.observed]
            if _same(scene.observed, again, given) and not _same(scene.observed, again, [scene.tensor]):
                found.add(scene.tensor)
    return found


def _same(a: Mapping[Tensor, Array], b: Mapping[Tensor, Array], tensors: Sequence[Tensor]) -> bool:
    return all(tensor not in b or a[tensor].tobytes() == b[tensor].tobytes() for tensor in tensors)
