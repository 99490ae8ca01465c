"""What is known about one layer, over all samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from layertap.graph import Array, Layer, Tensor, limits
from layertap.judging.evidence import Evidence
from layertap.judging.fault import Fault
from layertap.judging.measure import Measure
from layertap.judging.outputs import Outcome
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
    #: What it was judged by in place of its declared type, and whether the model or the user asked for that.
    arithmetic: str | None = None
    asked_for: bool = False
    too_noisy: str | None = None
    #: By output: why no sample so far has really tested it, or None once one has.
    blind: dict[Tensor, str | None] = field(default_factory=dict)
    #: Whether a tap on it gave wrong values, while the layers after it read the right ones.
    tap_is_wrong: bool = False

    @property
    def failed(self) -> bool:
        return self.worst is not None and self.worst.wrong > 0

    @property
    def why_unchecked(self) -> str | None:
        return self.unchecked or next(filter(None, self.blind.values()), None)

    def add(self, measure: Measure, sample: int, region: RegionJudgement | None = None) -> None:
        if self.worst is None or _rank(measure) > _rank(self.worst):
            self.worst, self.worst_sample, self.region = measure, sample, region

    def add_outcome(self, outcome: Outcome, sample: int) -> None:
        tensor = outcome.expected.tensor
        self.add(outcome.measure, sample, outcome.region)
        self.note, self.unchecked = outcome.note or self.note, self.unchecked or outcome.unchecked
        self.overflow, self.too_noisy = outcome.overflow or self.overflow, outcome.too_noisy or self.too_noisy
        self.blind[tensor] = outcome.blind if self.blind.get(tensor, True) else None
        if outcome.arithmetic and (self.arithmetic is None or self.worst is outcome.measure):
            self.arithmetic, self.asked_for = outcome.arithmetic, outcome.asked_for

    def miss_its_tap(self) -> None:
        self.covered = self.tap_is_wrong = True
        self.note = "its tensor could not be observed: the tap is wrong, but the layers after it read the right values"

    def add_visits(self, visits: Sequence[tuple[str, Sequence[Array]]]) -> None:
        for visit in visits:
            if sum(body == visit[0] for body, _ in self.visits) < _MOST_VISITS:
                self.visits.append(visit)

    def watch(self, tensor: Tensor, values: Array) -> None:
        """Notice whether the output varies, and is more than its saturated ends."""
        if self.exercised or values.size < 2 or not (tensor.is_float or tensor.quantization):
            self.exercised = True
        else:
            # A few elements nearly always tell.
            self.exercised = _varies(tensor, values.flat[:: 1 + values.size // 61]) or _varies(tensor, values)

    def fault(self, strict: bool = False) -> Fault | None:
        """With `strict`, an arithmetic that nobody asked for is one."""
        if self.worst and self.failed:
            wrong = f"{self.worst.wrong:,} of {self.worst.size:,} elements are beyond the allowance"
            fault = Fault("kernel", [self.layer], self.worst.mismatch or wrong, self.worst_sample, self.worst.evidence)
            if self.region:
                return replace(fault, kind="region", layers=self.region.layers, cause=self.region.cause)
            return fault
        if self.overflow:
            return Fault("overflow", [self.layer], self.overflow, self.worst_sample)
        if self.too_noisy or (strict and self.arithmetic and not self.asked_for):
            summary = self.too_noisy or f"it is right for {self.arithmetic}, and not for its declared type"
            layers = self.region.layers if self.region else [self.layer]
            return Fault("precision", layers, summary, self.worst_sample, cause=f"computes {_how(self.arithmetic)}")
        for roundings in self.roundings.values():
            if bias := roundings.bias():
                return Fault("rounding", [self.layer], bias, self.worst_sample, self.leaning)
        return None


def _varies(tensor: Tensor, values: Array) -> bool:
    low, high = limits(tensor.dtype) if tensor.quantization else (np.nan, np.nan)
    return bool((values != values.flat[0]).any() and ((values != low) & (values != high)).any())


def _rank(measure: Measure) -> tuple[bool, float]:
    return measure.wrong > 0, measure.severity


def _how(arithmetic: str | None) -> str:
    return f"in {arithmetic}" if arithmetic in ("float16", "bfloat16", "tf32") else f"with {arithmetic}"
