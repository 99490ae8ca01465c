"""Whether a faulty layer gives the same result each time."""

import contextlib
from collections.abc import Mapping, Sequence

from layertap.base.errors import RuntimeFailure
from layertap.dialects import is_stateful
from layertap.graph import Array, Graph, Tensor
from layertap.judging.fault import Fault
from layertap.probing.probe import Probe, Suspect


def unsteady(suspect: Suspect, graph: Graph, faults: Sequence[Fault]) -> set[Tensor]:
    """The tensors that change while their layers' inputs don't. Memory that was never set changes with the process."""
    found: set[Tensor] = set()
    evidences = [fault.evidence for fault in faults if fault.evidence and fault.kind != "rounding"]
    if not evidences or any(map(is_stateful, graph.operations)):
        return found
    first = evidences[0].observed
    sample = {name: first[tensor] for name, tensor in graph.named_inputs().items()}
    taps = [layer for layer in graph.operations if not first.keys().isdisjoint(layer.outputs)]
    backend = suspect.runtime.backend(suspect.backend)
    with contextlib.suppress(RuntimeFailure), backend.afresh(), Probe(suspect, graph, taps) as probe:
        again = probe.run(sample)
        for evidence in evidences:
            given = [t for layer in evidence.replay.layers for t in layer.operands if t in evidence.observed]
            if _same(evidence.observed, again, given) and not _same(evidence.observed, again, [evidence.tensor]):
                found.add(evidence.tensor)
    return found


def _same(a: Mapping[Tensor, Array], b: Mapping[Tensor, Array], tensors: Sequence[Tensor]) -> bool:
    return all(tensor not in b or a[tensor].tobytes() == b[tensor].tobytes() for tensor in tensors)
