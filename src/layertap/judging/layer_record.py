"""What is known about one layer, over all samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from layertap.dialects import dialect
from layertap.graph import Array, Layer, Tensor, limits
from layertap.judging.bias import Roundings
from layertap.judging.evidence import Scene
from layertap.judging.maps import View
from layertap.judging.measure import Measure, unit
from layertap.judging.regions import Judgement
from layertap.results.check import Finding, Kind, LayerResult, WorstElement

_MOST_VISITS = 12


@dataclass
class Record:
    layer: Layer
    worst: Measure | None = None
    worst_sample: int = 0
    #: The region that ends here, if the layer couldn't be judged alone.
    region: Judgement | None = None
    #: Judged as part of a region that ends elsewhere.
    covered: bool = False
    #: Whether healthy kernels may differ on it.
    rounded: bool = False
    judged_by: str | None = None
    unchecked: str | None = None
    note: str | None = None
    overflow: str | None = None
    drift: float | None = None
    exercised: bool = False
    roundings: dict[Tensor, Roundings] = field(default_factory=dict)
    #: A sample in which it rounded further than a healthy kernel does.
    leaning: Scene | None = None
    view: View | None = None
    visits: list[tuple[str, Sequence[Array]]] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return self.worst is not None and self.worst.wrong > 0

    def add(self, measure: Measure, sample: int, region: Judgement | None = None) -> None:
        if self.worst is None or measure.severity > self.worst.severity:
            self.worst, self.worst_sample, self.region = measure, sample, region
        if measure.undefined == measure.size > 0:
            self.unchecked = "no element has a defined result: its inputs are NaN, infinite or outside its domain"

    def add_visits(self, visits: Sequence[tuple[str, Sequence[Array]]]) -> None:
        for visit in visits:
            if sum(body == visit[0] for body, _ in self.visits) < _MOST_VISITS:
                self.visits.append(visit)

    def watch(self, tensor: Tensor, values: Array) -> None:
        """Notice whether the output varies, and is more than its saturated ends."""
        if self.exercised or values.size < 2 or not (tensor.is_float or tensor.quantization):
            self.exercised = True
        elif (values != values.flat[0]).any():
            low, high = limits(tensor.dtype) if tensor.quantization else (np.nan, np.nan)
            self.exercised = bool(((values != low) & (values != high)).any())

    def finding(self, subgraph: int) -> Finding | None:
        kind: Kind
        layers = [self.layer]
        if self.worst and self.failed:
            kind, layers = ("region", self.region.layers) if self.region else ("kernel", layers)
            summary = (
                self.worst.mismatch or f"{self.worst.wrong:,} of {self.worst.size:,} elements are beyond the allowance"
            )
            if self.judged_by != "reference":
                summary += f" by a second opinion from {self.judged_by}, which may itself be the wrong one"
        elif self.overflow:
            kind, summary = "overflow", self.overflow
        elif bias := next(filter(None, (each.bias() for each in self.roundings.values())), None):
            kind, summary = "rounding", bias
        else:
            return None
        return finding(kind, layers, subgraph, summary)

    def result(self, subgraph: int, blamed: bool) -> LayerResult:
        layer, worst = self.layer, self.worst
        names = _names([layer])
        options = dialect(layer).set_options(layer)
        result = LayerResult(subgraph, layer.index or 0, layer.operator, layer.name, names, options)
        result.drift, result.judged_by, result.note, result._view = self.drift, self.judged_by, self.note, self.view
        if layer.outputs:
            result.unit = unit(worst.tensor if worst else layer.outputs[0])
        if worst:
            result.own_error, result.allowance = worst.error, worst.allowance
            result.wrong, result.elements, result.hardly_tested = worst.wrong, worst.size, not self.exercised
            if worst.size and not worst.mismatch:
                seen, exact = (str(v) if isinstance(v, complex) else v + 0 for v in (worst.observed, worst.exact))
                result.worst = WorstElement(worst.tensor.name, self.worst_sample, list(worst.position), seen, exact)
        if blamed:
            result.status = "fault"
        elif self.unchecked or not (worst or self.covered):
            result.note = self.unchecked or self.note or "nothing that depends on it was observed"
        else:
            result.status = "ok" if worst else "unobserved"
        return result


def finding(kind: Kind, layers: Sequence[Layer], subgraph: int, summary: str) -> Finding:
    indices = [layer.index for layer in layers if layer.index is not None]
    return Finding(kind, indices, _names(layers), subgraph, summary)


def _names(layers: Sequence[Layer]) -> list[str]:
    return [tensor.name for layer in layers for tensor in layer.outputs if tensor.dtype != "omitted"]
