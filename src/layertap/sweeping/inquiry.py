"""From many failing probes to one trouble for each fault."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from layertap.generators.generator import Generator
from layertap.probing.smallest_case import Case, working_layers
from layertap.results.sweep import Term
from layertap.sweeping.bench import Bench, Trial
from layertap.sweeping.condition import holds
from layertap.sweeping.features import Features
from layertap.sweeping.ledger import Account, Ledger
from layertap.sweeping.sameness import agree, conflict, is_option, is_runtime_wide, mistakes, resembles
from layertap.sweeping.schedule import HURRIED
from layertap.sweeping.screening import Screened, drawn
from layertap.sweeping.symptom import Symptom, described, described_like, symptom
from layertap.sweeping.trouble import Trouble
from layertap.sweeping.variation import Failing, shrunk, varied
from layertap.sweeping.witnesses import Testimony, most_telling, testimony

#: A crash is shrunk and varied for this share of the time that a fault is, as each step costs a restart.
_SHARE_FOR_A_CRASH = 0.3
_FEW_NEIGHBOURS = 8
#: With more, as in a recurrent layer, seeking the cause takes longer than shrinking the probe first.
_MANY_OPERANDS = 10
#: For so many more probes of a trouble, the cause is sought too, as a second fault may hide behind the first.
_SECOND_LOOKS = 4
#: So many probes outside the condition of a trouble without a cause are shrunk and varied, for the same reason.
_DOUBTS = 3
#: An error of so many times its allowance is plain to see.
_PLAIN = 3


@dataclass
class Inquiry:
    bench: Bench
    ledger: Ledger
    seed: int
    troubles: list[Trouble] = field(default_factory=list)
    #: How many probes failed at first and not when they were run again, by their first status.
    unsteady: Counter[str] = field(default_factory=Counter)

    def settle(self, patience: Callable[[int], float], progress: Callable[[str], object]) -> None:
        """Look into every pending probe. Single layers go first, as they explain the chains that hold them.

        `patience` gives the seconds for shrinking and varying a new trouble, from how many more are to be expected.
        """
        self.bench.expect(self.ledger.habits)
        for statuses in (("wrong",), ("crashed", "hung")):
            accounts = [
                each for each in self.ledger.accounts.values() if any(p.status in statuses for p in each.pending)
            ]
            for account in sorted(accounts, key=lambda each: each.generator.chained):
                progress(f"Looking into {account.generator.operator} on {account.generator.type}")
                waiting = self._operators_waiting()
                for probe in [each for each in account.pending if each.status in statuses]:
                    self._look_into(account, probe, patience(waiting))
                    account.pending.remove(probe)

    def _operators_waiting(self) -> int:
        """How many have failing probes and no trouble yet."""
        failing = {each.generator.operator for each in self.ledger.accounts.values() if each.pending}
        return len(failing.difference(*(each.symptom.operators for each in self.troubles)))

    def _look_into(self, account: Account, probe: Screened, patience: float) -> None:
        generator = account.generator
        case, choices = drawn(generator, self.seed, probe.number)
        if probe.status != "wrong" and self._counts_as_known_crash(generator, case, probe):
            return
        is_late = probe.status != "wrong" and patience <= HURRIED
        trial = Trial(case, probe.status, probe.reason) if is_late or probe.status == "hung" else self.bench.alone(case)
        patience *= not is_late
        found = symptom(self.bench, trial, generator.type, narrow=True)
        if trial.status != probe.status or found is None:
            # The runtime's habits may explain it by now, or taps have. Any other probe gave two answers.
            is_explained = trial.status == "wrong" or (trial.status == "right" and bool(trial.arithmetics))
            account.recount(probe.status, trial.status if found else "right" if is_explained else "unchecked")
            self.unsteady[probe.status] += not (found or is_explained)
        if found is None:
            return
        trouble = (
            self._known(found, is_hurried=patience <= HURRIED)
            or self._of_a_known_cause(found)
            or self._new(Failing(generator, choices.made, found), patience)
        )
        trouble.probes += 1
        trouble.layers.update(layer.index or 0 for layer in found.layers if generator.layers)
        if found.trial.wrong and found.kind not in ("fusion", "region") and generator.chained:
            # One of its layers is at fault, and that has its own place in the table.
            account.recount("wrong", "unchecked")

    def _counts_as_known_crash(self, generator: Generator, case: Case, probe: Screened) -> bool:
        """Running it again would cost another restart, or another wait."""
        layers = working_layers(case)
        own = described(generator.type, case, layers)
        for trouble in self.troubles:
            theirs = trouble.symptom
            in_place = theirs.kind == probe.status and set(theirs.operators) <= {layer.operator for layer in layers}
            if in_place and (generator.chained or _signal(theirs.trial.reason) == _signal(probe.reason)):
                trouble.probes += 1
                trouble.widen([] if generator.chained else [own])
                return True
        return False

    def _alike(self, found: Symptom) -> list[Trouble]:
        return [each for each in self.troubles if each.is_like(found) and resembles(each.terms, found.features)]

    def _known(self, found: Symptom, is_hurried: bool) -> Trouble | None:
        alike = sorted(self._alike(found), key=lambda each: not each.covers(found.features))
        if not alike:
            return None
        if not (
            is_hurried or alike[0].cause or alike[0].doubts >= _DOUBTS or alike[0].covers_in_any_type(found.features)
        ):
            alike[0].doubts += 1
            return None
        if alike[0].looks < _SECOND_LOOKS * len(alike) and not alike[0].witnesses.is_too_slow:
            alike[0].looks += 1
            said = self._testimony(found)
            alike = [each for each in alike if not conflict(each.cause, said.cause)]
            if alike:
                alike[0].witnesses.add(said)
        if alike:
            alike[0].widen([found.features])
        return alike[0] if alike else None

    def _testimony(self, found: Symptom) -> Testimony:
        sure = (each for each in self.troubles if each.witnesses.is_sure)
        return testimony(found, {mistake for each in sure for mistake in mistakes(each.cause)})

    def _of_a_known_cause(self, found: Symptom) -> Trouble | None:
        """One mistake can be in several types and dozens of operators, and there is no time to shrink and vary each."""
        if any(len(layer.operands) > _MANY_OPERANDS for layer in found.layers):
            return None
        elders = [
            each
            for each in self.troubles
            if each.cause
            and each.symptom.kind == found.kind
            and each.symptom.layers[0].format == found.layers[0].format
            if each.is_like(found) or is_runtime_wide(each.cause) or _share_an_option(each.terms, found.features)
        ]
        if not elders:
            return None
        said = self._testimony(found)
        elders = [each for each in elders if agree(each.cause, said.cause)]
        if not elders:
            return None
        trouble = next((each for each in elders if each.is_like(found)), None)
        if trouble is None:
            trouble = Trouble(found, elder=elders[0].elder or elders[0])
            self.troubles.append(trouble)
        trouble.witnesses.add(said)
        trouble.widen([found.features])
        return trouble

    def _new(self, first: Failing, patience: float) -> Trouble:
        began, start = time.monotonic(), first.symptom
        patience *= {"hung": 0, "crashed": _SHARE_FOR_A_CRASH}.get(start.kind, 1)
        others = [each for each in self.troubles if each not in self._alike(start)]

        def is_same(found: Symptom) -> bool:
            """Not by turning into a fault that is known."""
            is_theirs = any(each.is_like(found) and resembles(each.terms, found.features) for each in others)
            in_kind = (found.kind, found.has_other_shape) == (start.kind, start.has_other_shape)
            return in_kind and set(start.operators) <= set(found.operators) and not is_theirs

        def is_as_plain(found: Symptom) -> bool:
            """A probe at the edge of its allowance would make a poor reproducer."""
            return is_same(found) and found.severity >= min(start.severity, _PLAIN)

        small = shrunk(self.bench, first, is_as_plain, began + patience * 0.4)
        if small.symptom.kind == "fusion":
            small = replace(
                small, symptom=symptom(self.bench, small.symptom.trial, small.generator.type, True) or start
            )
        siblings = [
            each.generator
            for each in self.ledger.accounts.values()
            if each.generator.operator == small.generator.operator and each.generator is not small.generator
            if each.generator.chained == small.generator.chained and (each.ran or not each.counts)
        ]
        operators = small.symptom.operators
        failing, right = varied(
            self.bench, small, siblings, lambda found: is_same(found) and found.operators == operators, began + patience
        )
        if len(right) < _FEW_NEIGHBOURS:
            # There was no time, but the sweep's own healthy probes tell which options matter.
            account = self.ledger.accounts[small.generator.key]
            cases = (drawn(small.generator, self.seed, number)[0] for number in account.healthy)
            right += [
                replace(each, soft={})
                for case in cases
                if (each := described_like(small.generator.type, case, small.symptom))
            ]
        trouble = Trouble(small.symptom)
        shown = [
            small.symptom,
            *(each.symptom for each in failing),
            *[start] * (start.operators == operators and start is not small.symptom),
        ]
        for witness in most_telling(shown):
            if not trouble.witnesses.is_too_slow:
                trouble.witnesses.add(self._testimony(witness))
        trouble.widen([each.features for each in shown], right)
        return self._joined(trouble)

    def _joined(self, new: Trouble) -> Trouble:
        """The earlier trouble that it turns out to be, or else itself."""
        for old in (each for each in self.troubles if each.is_like(new.symptom)):
            alike = resembles(old.terms, new.symptom.features) or resembles(new.terms, old.symptom.features)
            # An operator that skips RELU and RELU6 has one fault, unless it does so in different types.
            alike |= bool(old.cause and new.cause) and old.terms[0] == new.terms[0]
            if agree(old.cause, new.cause) or (
                alike and not conflict(old.cause, new.cause) and not old.is_apart_from(new)
            ):
                old.widen(new.wrong, new.right)
                old.witnesses.add(*new.witnesses.heard)
                return old
        self.troubles.append(new)
        return new


def _share_an_option(terms: Sequence[Term], probe: Features) -> bool:
    options = [*filter(is_option, terms)]
    return bool(options) and all(holds(term, probe) for term in options)


def _signal(reason: str) -> str:
    return reason.partition("\n")[0]
