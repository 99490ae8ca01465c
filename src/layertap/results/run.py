"""What `run` returns. The fields are the keys of `layertap.run/1`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from layertap.dumps.profile import Profile

Kind = Literal["nan", "infinity", "overflow", "zero", "saturated"]


@dataclass
class Flag:
    """The first layer that has this kind of trouble."""

    kind: Kind
    layer: str
    index: int | None
    operator: str
    tensor: str
    sample: int
    #: How many of its elements have it, and how many there are.
    count: int
    elements: int
    #: How many layers have it, in all.
    layers: int = 1

    @property
    def is_finding(self) -> bool:
        return self.kind in ("nan", "infinity", "overflow")


@dataclass
class OutputSummary:
    """One output, in the last sample."""

    name: str
    dtype: str
    shape: list[int]
    first: list[Any]
    min: float | None = None
    max: float | None = None
    #: The flat position of the largest value.
    argmax: int | None = None


@dataclass
class RunResult:
    model: str
    inputs: dict[str, str]
    samples: int
    #: How many layers each backend ran.
    backends: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    prepare_seconds: float = 0.0
    #: The runtimes' own time for each timed inference.
    run_seconds: list[float] = field(default_factory=list)
    outputs: list[OutputSummary] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)
    #: Whether the flags cover every layer, or the outputs alone.
    scanned: Literal["layers", "outputs"] = "layers"
    _profile: Profile | None = None

    @property
    def verdict(self) -> Literal["ok", "fault"]:
        return "fault" if any(flag.is_finding for flag in self.flags) else "ok"

    @property
    def profile(self) -> Profile | None:
        return self._profile
