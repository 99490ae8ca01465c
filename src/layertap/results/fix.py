"""What `fix` returns. The fields are the keys of `layertap.fix/1`."""

from dataclasses import dataclass, field
from typing import Literal

from layertap.results.quant import OutputLoss

ChangeKind = Literal["mask", "range", "weights", "bias", "smoothing", "8 bits", "16 bits", "float", "rewrite"]


@dataclass
class Change:
    kind: ChangeKind
    #: The layers that make the tensors, as the given model numbers them. An input has none.
    layers: list[int]
    operators: list[str]
    tensors: list[str]
    description: str
    #: For a rewrite: the cause of the fault that it avoids.
    cause: str | None = None


@dataclass
class Figures:
    """Of one model on the real runtime, against the float model, or against an exact run of the given one."""

    #: That of the worst output or slice of one, or of a channel that is ruined.
    sqnr_db: float
    outputs: list[OutputLoss]
    #: With labels: the share of right answers.
    accuracy: float | None
    #: For a classifier: the share of the samples on which it picks the float model's class.
    top1_agreement: float | None
    bytes: int
    #: None where the runtime doesn't tell.
    integer_kernels: int | None
    #: The median of one inference.
    seconds: float


@dataclass
class FixResult:
    model: str
    backend: str
    twin: str | None
    #: None where the aim is that no layer is wrong on the runtime.
    target_db: float | None
    #: The file that was written, if any.
    output: str | None = None
    meets_target: bool = False
    #: Why nothing was written, or why the target was missed.
    reason: str | None = None
    runtime: str | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    searched_samples: int = 0
    #: The figures are from these. They are others than those searched, if `held_out`.
    proved_samples: int = 0
    held_out: bool = False
    #: What a program that uses the model must change, such as the scale of an input.
    interface_changes: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    #: None if the runtime can't run the given model.
    before: Figures | None = None
    after: Figures | None = None
    float_accuracy: float | None = None
    notes: list[str] = field(default_factory=list)
    #: For a runtime's faults: how many `check` finds in the given model, and in the written one.
    faults_before: int | None = None
    faults_after: int | None = None
    #: False if the model was not run, as it was mended from a dump. `next_step` then says how to prove it.
    proved: bool = True
    next_step: str | None = None

    @property
    def verdict(self) -> Literal["fixed", "improved", "unchanged"]:
        return "unchanged" if self.output is None else "fixed" if self.meets_target else "improved"
