"""What `compare` returns. The fields are the keys of `layertap.compare/1`."""

from dataclasses import dataclass, field
from typing import Literal

from layertap.results.showable import HasView, Showable


@dataclass
class Row(HasView):
    name: str
    #: "same" is within the tolerance. "rounding" is beyond it, but every layer so far is right in both dumps.
    status: Literal["same", "rounding", "diverged"] = "same"
    max_difference: float = 0.0
    mean_difference: float = 0.0
    sqnr_db: float | None = None
    cosine: float | None = None
    unit: Literal["steps", "absolute"] = "absolute"
    #: Why it diverged, where that is known.
    note: str | None = None


@dataclass
class CompareResult(Showable):
    a: str
    b: str
    samples: int = 0
    tensors: list[Row] = field(default_factory=list)
    #: The first tensor that diverged.
    first_divergence: str | None = None
    unmatched: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    cut_off: bool = False

    @property
    def verdict(self) -> Literal["ok", "fault", "incomplete"]:
        if self.first_divergence is not None:
            return "fault"
        return "incomplete" if self.cut_off else "ok"
