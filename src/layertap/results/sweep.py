"""What `sweep` found. The fields are the keys of `layertap.sweep/1`."""

from dataclasses import dataclass, field
from typing import Literal

from layertap.results.check import Device, Failure, Verdict
from layertap.results.showable import Showable

CellStatus = Literal["right", "wrong", "crashed", "unsupported", "untried"]


@dataclass
class Term:
    """One part of a condition."""

    #: What it is about, as a phrase with a place for the value; and the whole in words.
    feature: str
    text: str
    #: Whether it is about the layer's make-up, and not its sizes or values.
    firm: bool
    #: One of these words, or a number within these bounds.
    values: list[str] | None = None
    least: float | None = None
    most: float | None = None

    @property
    def is_a_lack(self) -> bool:
        return self.most is not None or self.values in (["without"], ["NOTSET"], ["nothing"], ["constant"])


@dataclass
class SweepFinding:
    #: As for `check`. Among the crashes, "crashed" or "hung".
    kind: str
    format: str
    #: Those that have the fault; or, if it `is_chain`, those that fail together, in their order.
    operators: list[str]
    is_chain: bool
    types: list[str]
    condition: str
    #: What its smallest probe shows, as a sentence.
    summary: str
    cause: str | None = None
    pattern: str | None = None
    #: How many of the sweep's probes show it.
    probes: int = 0
    #: The smallest probe: each layer, with its tensors' types and shapes.
    smallest: str = ""
    #: Its reproducer; or why it has none, although one was asked for.
    folder: str | None = None
    no_folder: str | None = None
    #: Whether the earlier result has it too.
    known: bool = False
    #: With a model: the indices of its layers that show it.
    layers: list[int] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    #: As for `check`, but tried on its smallest probe alone.
    optimizers: list[str] = field(default_factory=list)
    workaround: str | None = None
    workaround_code: str | None = None


@dataclass
class Cell:
    """One operator on one type, alone or in chains. The numbers count probes."""

    format: str
    operator: str
    type: str
    chained: bool
    status: CellStatus
    right: int = 0
    wrong: int = 0
    unchecked: int = 0
    unsupported: int = 0
    crashed: int = 0
    #: Why the first probe that was refused, or else not judged, was so.
    reason: str | None = None


@dataclass
class SweepResult(Showable):
    backend: str
    runtime: str | None = None
    device: Device | None = None
    seed: int = 0
    #: The model that the probes were made of.
    like: str | None = None
    tried: int = 0
    seconds: float = 0.0
    findings: list[SweepFinding] = field(default_factory=list)
    crashes: list[SweepFinding] = field(default_factory=list)
    table: list[Cell] = field(default_factory=list)
    #: What the runtime computes in besides the declared types.
    arithmetics: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    interrupted: bool = False
    #: What ended the sweep early, such as a lost link.
    failure: Failure | None = None
    #: With a model: its layers of which no probe was judged.
    unjudged_layers: list[int] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        if any(not finding.known for finding in self.findings):
            return "fault"
        statuses = {cell.status for cell in self.table}
        ended_early = self.interrupted or self.failure
        left_out = "untried" in statuses or not statuses & {"right", "wrong"} or self.unjudged_layers
        return "incomplete" if ended_early or left_out or any(not each.known for each in self.crashes) else "ok"
