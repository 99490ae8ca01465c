"""What is known about one layer, over all samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from layertap.graph import Array, Layer, Tensor, limits
from layertap.judging.evidence import Evidence
from layertap.judging.fault import Fault
from layertap.judging.measure import Measure
from layertap.judging.regions import RegionJudgement
from layertap.judging.rounding_bias import Roundings
from layertap.results.drawing import View

_MOST_VISITS = 12


@dataclass
class LayerRecord:
    layer: Layer
    worst: Measure | None = None
    worst_sample: int = 0
    #: The region that ends here, if the layer couldn't be judged alone.
    region: RegionJudgement | None = None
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
    leaning: Evidence | None = None
    view: View | None = None
    visits: list[tuple[str, Sequence[Array]]] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return self.worst is not None and self.worst.wrong > 0

    def add(self, measure: Measure, sample: int, region: RegionJudgement | None = None) -> None:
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

    def fault(self) -> Fault | None:
        if self.worst and self.failed:
            wrong = f"{self.worst.wrong:,} of {self.worst.size:,} elements are beyond the allowance"
            summary = self.worst.mismatch or wrong
            if self.judged_by != "reference":
                summary += f" by a second opinion from {self.judged_by}, which may itself be the wrong one"
            if self.region:
                return Fault("region", self.region.layers, summary, self.worst_sample, self.worst.evidence)
            return Fault("kernel", [self.layer], summary, self.worst_sample, self.worst.evidence)
        if self.overflow:
            return Fault("overflow", [self.layer], self.overflow, self.worst_sample)
        for roundings in self.roundings.values():
            if bias := roundings.bias():
                return Fault("rounding", [self.layer], bias, self.worst_sample, self.leaning)
        return None
