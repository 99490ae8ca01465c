"""What is known so far of one fault."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from layertap.probing.workarounds import Workaround
from layertap.results.sweep import Term
from layertap.sweeping.condition import holds, learn
from layertap.sweeping.features import Features
from layertap.sweeping.symptom import Symptom
from layertap.sweeping.witnesses import Witnesses

#: Memory stays flat, however many probes show a fault.
_MOST_KEPT = 300


@dataclass(eq=False)
class Trouble:
    """A fault of one operator or chain, or a way to crash or hang."""

    #: Its smallest probe.
    symptom: Symptom
    witnesses: Witnesses = field(default_factory=Witnesses)
    wrong: list[Features] = field(default_factory=list)
    right: list[Features] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    #: How many of the sweep's own probes show it, and for a model's, their layers.
    probes: int = 0
    layers: set[int] = field(default_factory=set)
    #: For how many later probes the cause was sought, and how many were shrunk and varied as if they were new.
    looks: int = 0
    doubts: int = 0
    #: The trouble of another operator that has the same cause, and whose condition it takes over.
    elder: "Trouble | None" = None
    #: A setting of the runtime under which its smallest probe is right.
    cure: Workaround | None = None

    @property
    def cause(self) -> str | None:
        return self.witnesses.cause

    @property
    def demands(self) -> list[Term]:
        """What a layer must have for the fault, as against what it must lack. Plain layers lack the same things."""
        return [term for term in self.terms[1:] if term.firm and not term.is_a_lack]

    def is_like(self, found: Symptom) -> bool:
        own = self.symptom
        return (own.kind, own.operators, own.has_other_shape) == (found.kind, found.operators, found.has_other_shape)

    def covers(self, probe: Features) -> bool:
        return all(holds(term, probe) for term in self.terms)

    def covers_in_any_type(self, probe: Features) -> bool:
        return all(holds(term, probe) for term in self.terms[1:])

    def is_apart_from(self, other: "Trouble") -> bool:
        """Without two causes: one needs a make-up of its own, and each mostly fails outside the other's condition."""
        own, theirs = self.demands, other.demands
        if (self.cause and other.cause) or not (own or theirs) or any(term in theirs for term in own):
            return False
        return not self._covers_most(other.wrong) and not other._covers_most(self.wrong)

    def _covers_most(self, probes: Sequence[Features]) -> bool:
        return 2 * sum(map(self.covers_in_any_type, probes)) >= len(probes)

    def widen(self, wrong: Sequence[Features], right: Sequence[Features] = ()) -> None:
        news = [probe for probe in wrong if not self.terms or not self.covers(probe) or len(self.wrong) < _MOST_KEPT]
        needs_learning = bool(right) or not self.terms or not all(map(self.covers, news))
        self.wrong += news
        self.right = [*self.right, *right][:_MOST_KEPT]
        if needs_learning:
            self.terms = learn(self.wrong, self.right)
            borrowed = self.elder.terms[1:] if self.elder else ()
            self.terms += [
                term for term in borrowed if term not in self.terms and all(holds(term, each) for each in self.wrong)
            ]
