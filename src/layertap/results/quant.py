"""What `quant` returns. The fields are the keys of `layertap.quant/1`."""

from dataclasses import dataclass, field
from typing import Literal

from layertap.results.showable import HasView, Showable

Kind = Literal["clipping", "coarse", "weights", "bias", "input"]
#: An own SQNR below this is low: the error is 18% of the signal.
LOW_DB = 15.0
#: The SQNR at the output that `keep_in_float` aims for.
GOAL_DB = 20.0
#: An output, or a slice of one, is ruined below this: the error is a third of the signal.
RUINED_DB = 10.0
#: One channel is ruined below this: the error is most of the signal.
RUINED_CHANNEL_DB = 3.0


@dataclass
class OutputLoss:
    name: str
    #: None if the twin has no such output.
    sqnr_db: float | None = None
    #: Its worst slice or channel, such as "channels 4 to 6 of axis 2".
    worst_part: str | None = None
    worst_part_db: float | None = None
    ruined: bool = False


@dataclass
class LayerLoss(HasView):
    #: None for a quantized input.
    index: int | None
    operator: str
    tensors: list[str]
    subgraph: int = 0
    status: Literal["ok", "fault", "unchecked"] = "unchecked"
    note: str | None = None
    twin: str | None = None
    own_sqnr_db: float | None = None
    own_cosine: float | None = None
    own_max_error: float | None = None
    own_mean_error: float | None = None
    sqnr_db: float | None = None
    cosine: float | None = None
    max_error: float | None = None
    mean_error: float | None = None
    clipped: float | None = None
    levels_used: float | None = None
    weight_sqnr_db: float | None = None
    bias_sqnr_db: float | None = None
    worst_channel: int | None = None
    worst_sample: int | None = None
    #: What the tensor can store, and what its values span before rounding.
    range: list[float] | None = None
    data_range: list[float] | None = None
    histogram: list[int] | None = None
    #: The output's SQNR when this layer alone is quantized.
    sensitivity_db: float | None = None


@dataclass
class LossFinding:
    kind: Kind
    layers: list[int]
    operators: list[str]
    tensors: list[str]
    subgraph: int
    own_sqnr_db: float
    cause: str
    #: Empty if nothing that was tried helps.
    remedy: str
    wanted_range: list[float] | None = None
    #: The SQNR of the worst output, or slice of one, if this were the only loss in the model.
    output_sqnr_db: float | None = None


@dataclass
class Skipped:
    sample: int
    source: str
    reason: str


@dataclass
class QuantResult(Showable):
    model: str
    backend: str
    twin: str | None = None
    runtime: str | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    samples: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    interrupted: bool = False
    findings: list[LossFinding] = field(default_factory=list)
    layers: list[LayerLoss] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    top1_agreement: float | None = None
    accuracy: dict[str, float | None] | None = None
    #: With `sensitivity`: names for a quantizer's list of layers to leave alone.
    keep_in_float: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    outputs: list[OutputLoss] = field(default_factory=list)
    #: For TFLite, `keep_in_float` as the regular expressions that ai-edge-quantizer takes.
    keep_in_float_patterns: list[str] | None = None

    @property
    def verdict(self) -> Literal["ok", "fault", "incomplete"]:
        doubtful = self.interrupted or self.skipped or any(each.status == "unchecked" for each in self.layers)
        is_ruined = any(each.ruined for each in self.outputs)
        return "fault" if self.findings else "incomplete" if doubtful or is_ruined else "ok"
