"""What `diff` found. The fields are the keys of `layertap.diff/1`."""

from dataclasses import dataclass, field
from typing import Any, Literal, cast

from layertap.results.drawing import Block
from layertap.results.showable import HasView, Showable


@dataclass
class DiffLayer(HasView):
    """A layer of either model, or a step of a recorded run."""

    subgraph: int
    index: int
    operator: str
    name: str
    tensors: list[str]
    options: dict[str, Any]
    status: Literal["ok", "fault", "unchecked", "unobserved"] = "unobserved"
    #: The other side's tensor that its output has, or should have, the values of; and how it is laid out differently.
    twin: str | None = None
    layout: str | None = None
    #: The largest difference from the twin that arose since the last pairs, and what rounding explains there.
    own_error: float | None = None
    allowance: float | None = None
    unit: Literal["absolute"] = "absolute"
    #: The largest difference from the twin when each model runs by itself.
    drift: float | None = None
    note: str | None = None


@dataclass
class DiffFinding:
    #: "region" is a difference that could not be narrowed down. "precision" is rounding that adds up to harm.
    kind: Literal["conversion", "region", "precision"]
    #: The converted model's.
    layers: list[int]
    tensors: list[str]
    subgraph: int
    #: The other side: its tensors, or its modules if it is a recording; and its layers' numbers.
    source: list[str]
    source_layers: list[int]
    summary: str
    cause: str | None = None
    pattern: str | None = None
    sample: int = 0


@dataclass
class DiffRegion:
    """Layers that were judged together, at the tensor where they end."""

    layers: list[int]
    subgraph: int
    tensor: str
    status: Literal["ok", "fault"]
    error: float
    could_hide: float


@dataclass
class DiffOutput:
    name: str
    #: None if the source has no such output.
    source: str | None
    layout: str | None = None
    #: When each model runs by itself: the largest difference, as a share of the source's largest value.
    difference: float | None = None


@dataclass
class DiffResult(Showable):
    source: str
    model: str
    samples: int = 0
    #: How each of the source's inputs was fed, and which of them each of the converted model's got.
    inputs: dict[str, str] = field(default_factory=dict)
    paired_inputs: dict[str, str] = field(default_factory=dict)
    outputs: list[DiffOutput] = field(default_factory=list)
    findings: list[DiffFinding] = field(default_factory=list)
    layers: list[DiffLayer] = field(default_factory=list)
    source_layers: list[DiffLayer] = field(default_factory=list)
    regions: list[DiffRegion] = field(default_factory=list)
    #: Whether the converted model is quantized and the source is not. Then only gross faults are findings.
    quantized: bool = False
    #: Why the two can't be called the same, although there may be no finding.
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    _source_outline = cast("list[Block]", [])

    @property
    def verdict(self) -> Literal["ok", "fault", "incomplete"]:
        if self.findings:
            return "fault"
        unchecked = any(layer.status == "unchecked" for layer in self.layers)
        return "incomplete" if unchecked or self.doubts or self.quantized else "ok"
