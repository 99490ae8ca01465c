"""What `check` found. The fields are the keys of its JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal, cast

from layertap.results.diff import DiffResult
from layertap.results.quant import QuantResult
from layertap.results.showable import HasView, Showable

Verdict = Literal["ok", "fault", "incomplete"]
Status = Literal["ok", "fault", "unchecked", "unobserved"]
Kind = Literal["kernel", "rounding", "overflow", "fusion", "region", "precision"]
Untouched = Literal["identical", "rounding", "differs"]
#: A layer's notes for a log that is damaged.
MISPRINTED = "its line of the log is damaged: the next layer shows that it gave the right value"
MISPRINTED_INPUT = "the log's line of its input is damaged: with one value mended, it is right"


def worse_untouched(a: Untouched | None, b: Untouched | None) -> Untouched | None:
    return max(a, b, key=(None, "identical", "rounding", "differs").index)


@dataclass
class WorstElement:
    """The element that is furthest out for its allowance. Quantized values are on their integer scale."""

    tensor: str
    sample: int
    position: list[int]
    observed: float | str
    exact: float | str


@dataclass
class LayerResult(HasView):
    subgraph: int
    index: int
    operator: str
    name: str
    tensors: list[str]
    #: The options that differ from their defaults.
    options: dict[str, Any]
    status: Status = "unchecked"
    #: At the worst element, in `unit`.
    own_error: float | None = None
    allowance: float | None = None
    unit: Literal["steps", "absolute"] = "absolute"
    #: The largest distance from an exact run of the whole model.
    drift: float | None = None
    worst: WorstElement | None = None
    #: How many elements of the worst tensor are beyond their allowance, and how many it has.
    wrong: int = 0
    elements: int = 0
    #: "reference", or the backend that gave a second opinion.
    judged_by: str | None = None
    #: Whether the delegate or device ran the layer; None if there is none, or the runtime doesn't tell.
    delegated: bool | None = None
    hardly_tested: bool = False
    #: Why the layer has its status, where the numbers don't say.
    note: str | None = None
    #: What it was judged by in place of its declared type.
    arithmetic: str | None = None
    #: The device or provider that ran it, with taps and without, where there is a choice and the runtime tells.
    ran_on: str | None = None
    ran_on_untouched: str | None = None
    # Like `_view`, no field. For control flow: the roles of the bodies that ran, where that is known.
    _entered = cast("frozenset[str] | None", None)


@dataclass
class Finding:
    kind: Kind
    layers: list[int]
    tensors: list[str]
    subgraph: int
    #: What was measured, as a sentence.
    summary: str
    cause: str | None = None
    pattern: str | None = None
    #: The runtime's own passes whose switching off cures it.
    optimizers: list[str] = field(default_factory=list)
    #: A setting that was run and cures it: as layertap's flags, and as a line for a program that uses the runtime.
    workaround: str | None = None
    workaround_code: str | None = None


@dataclass
class Region:
    """Layers that were judged together, at the tensor where they end."""

    layers: list[int]
    subgraph: int
    tensor: str
    status: Literal["ok", "fault"]
    error: float
    #: The largest fault that would have passed.
    could_hide: float
    unit: Literal["steps", "absolute"]
    #: Whether that is small enough to call the region fine.
    conclusive: bool


@dataclass
class Failure:
    kind: str
    reason: str


@dataclass
class Observed:
    """How a recording was matched to the model."""

    path: str
    format: str
    #: How many of the model's computed tensors it holds.
    matched: int
    unmatched: list[str]
    assumed: list[str]
    cut_off: bool
    #: The tensors that would narrow a finding down, or settle what could hide.
    dump_next: list[str] = field(default_factory=list)
    #: The records that were left out as damaged.
    damaged: list[str] = field(default_factory=list)
    #: Why it may not be the whole record of the run that the user means. With any, the verdict is never ok.
    doubts: list[str] = field(default_factory=list)


@dataclass
class Device:
    """Where and how the runtime ran."""

    #: The kind of processor, such as aarch64.
    cpu: str | None = None
    #: The command that reached it, if it is another machine's.
    remote: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    #: The accelerator, provider or delegate that was offered each layer first, and whether the user chose it.
    first: str | None = None
    was_asked: bool = False
    #: Its hardware and its driver, as the runtime names them.
    name: str | None = None
    driver: str | None = None
    #: How many operators it took, with taps and without, as the runtime counts them.
    taken: int | None = None
    taken_untouched: int | None = None
    #: Why it took no more, in the runtime's words.
    reason: str | None = None

    @property
    def was_idle(self) -> bool:
        """Then the check says nothing about the device that the user means."""
        return self.was_asked and 0 in (self.taken, self.taken_untouched)

    def describe(self) -> str:
        """All but the kind of processor, as parts of one line."""
        named = ": ".join(filter(None, [self.first if self.was_asked else None, self.name]))
        parts = [
            named,
            self.driver and f"driver: {self.driver}",
            self.remote and f"through {self.remote!r}",
            "with " * bool(self.options) + ", ".join(f"{key}={value}" for key, value in self.options.items()),
        ]
        return "; ".join(filter(None, parts))


@dataclass
class Blame:
    """The verdict on each of the places where a model goes wrong."""

    conversion: Verdict
    #: None if the conversion didn't quantize the model.
    quantization: Verdict | None
    runtime: Verdict


@dataclass
class CheckResult(Showable):
    model: str
    backend: str
    runtime: str | None = None
    samples: int = 0
    #: How each input was fed.
    inputs: dict[str, str] = field(default_factory=dict)
    #: What most float32 layers were computed in.
    precision: str = "float32"
    #: How the untouched model compares with the tapped one; None if it wasn't run.
    untouched: Untouched | None = None
    findings: list[Finding] = field(default_factory=list)
    layers: list[LayerResult] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failure: Failure | None = None
    observed: Observed | None = None
    #: None for a dump.
    device: Device | None = None
    #: With a source: what is to blame, and the results of `diff` and `quant`. All else here is about the runtime.
    blame: Blame | None = None
    conversion: DiffResult | None = None
    quantization: QuantResult | None = None
    #: From the command line: the command to run next.
    next_step: str | None = None

    @property
    def verdict(self) -> Verdict:
        if self.blame:
            stages = self.blame.conversion, self.blame.quantization or "ok", self.blame.runtime
            return max(stages, key=("ok", "incomplete", "fault").index)
        if self.findings:
            return "fault"
        unchecked = any(layer.status == "unchecked" for layer in self.layers)
        doubtful = self.untouched == "differs" or not all(region.conclusive for region in self.regions)
        cut_off = self.observed and (self.observed.cut_off or self.observed.doubts)
        idle = self.device and self.device.was_idle
        return "incomplete" if self.failure or cut_off or idle or unchecked or doubtful else "ok"
