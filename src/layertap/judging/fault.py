"""A finding, with what it takes to explain it and to reproduce it."""

from collections.abc import Sequence
from dataclasses import dataclass

from layertap.graph import Layer
from layertap.judging.evidence import Evidence
from layertap.results.check import Finding, Kind
from layertap.results.drawing import View


@dataclass(frozen=True)
class Fault:
    kind: Kind
    layers: Sequence[Layer]
    #: What was measured, as a sentence.
    summary: str
    sample: int = 0
    evidence: Evidence | None = None
    # What explaining it adds.
    cause: str | None = None
    pattern: str | None = None
    view: View | None = None
    # What seeking a workaround adds.
    optimizers: Sequence[str] = ()
    workaround: str | None = None
    workaround_code: str | None = None

    def finding(self, subgraph: int) -> Finding:
        tensors = output_names(self.layers)
        cure = list(self.optimizers), self.workaround, self.workaround_code
        return Finding(self.kind, self.indices, tensors, subgraph, self.summary, self.cause, self.pattern, *cure)

    @property
    def indices(self) -> list[int]:
        return [layer.index for layer in self.layers if layer.index is not None]


def output_names(layers: Sequence[Layer]) -> list[str]:
    return [tensor.name for layer in layers for tensor in layer.outputs if tensor.dtype != "omitted"]
