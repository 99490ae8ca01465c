"""Making a failing probe again with other choices: simpler ones to shrink it, and all others to see what matters."""

import itertools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from layertap.generators.choices import Choice, Choices, seeded, simplest
from layertap.generators.generator import Generator
from layertap.probing.smallest_case import Case
from layertap.sweeping.bench import Bench
from layertap.sweeping.features import TYPE, Features
from layertap.sweeping.symptom import Symptom, described_like, symptom

#: A choice among more values than this is tried at only some.
_ALL_VALUES = 9
#: A neighbour counts as healthy once it is right on so many sets of values.
_VALUE_SETS = 3
_AT_ONCE, _MIXES = 8, 32
Given = Mapping[Hashable, int]


@dataclass(frozen=True)
class Failing:
    """A failing probe, and how to make it again."""

    generator: Generator
    choices: Mapping[Hashable, Choice]
    symptom: Symptom

    @property
    def given(self) -> dict[Hashable, int]:
        return {key: choice.value for key, choice in self.choices.items()}

    @property
    def structure(self) -> list[Hashable]:
        """Every choice but the first, which is the seed of the values."""
        return list(self.choices)[1:]


@dataclass(frozen=True)
class _Variant:
    generator: Generator
    case: Case
    choices: Mapping[Hashable, Choice]

    @classmethod
    def of(cls, generator: Generator, given: Given) -> "_Variant":
        choices = Choices(simplest, given)
        return cls(generator, generator.make(choices.whole), choices.made)

    def with_other_values(self) -> "_Variant":
        given = {key: choice.value for key, choice in self.choices.items()}
        seed = next(iter(given))
        return self.of(self.generator, given | {seed: (given[seed] + 1) % 2**16})


def shrunk(bench: Bench, start: Failing, is_same: Callable[[Symptom], bool], deadline: float) -> Failing:
    """With each choice as low as it can be while the probe still fails in a way that `is_same`."""
    best, changed = start, True
    while changed:
        changed = False
        for key in best.structure:
            for value in _lower(best.choices[key]) if key in best.choices else ():
                if time.monotonic() > deadline:
                    return best
                variant = _Variant.of(best.generator, best.given | {key: value})
                found = symptom(bench, bench.alone(variant.case), best.generator.type)
                if found and is_same(found):
                    best, changed = Failing(best.generator, variant.choices, found), True
                    break
    return best


def _lower(choice: Choice) -> list[int]:
    low, gap = choice.low, choice.value - choice.low
    return list(range(low, choice.value)) if gap <= 4 else [low, low + 1, low + gap // 2, low + gap * 3 // 4]


def _others(choice: Choice) -> list[int]:
    values: Sequence[int] = range(choice.low, choice.high + 1)
    if len(values) > _ALL_VALUES:
        values = [*values[:: -(-len(values) // _ALL_VALUES)], choice.value - 1, choice.value + 1]
    return [value for value in dict.fromkeys(values) if value != choice.value and choice.low <= value <= choice.high]


def _neighbours(probe: Failing, siblings: Sequence[Generator], deadline: float) -> list[_Variant]:
    """Each differs in one choice, or in its type. Those that are made up in a new way come first, as they tell most."""
    given, others = probe.given, {key: _others(probe.choices[key]) for key in probe.structure}
    changes = [
        given | {key: values[-1 - turn]}
        for turn in range(max(map(len, others.values()), default=0))
        for key, values in others.items()
        if turn < len(values)
    ]
    telling, rest = list[_Variant](), list[_Variant]()
    own = probe.symptom.features.firm
    changed: set[frozenset[str]] = {frozenset()}
    for change in itertools.takewhile(lambda _: time.monotonic() < deadline, changes):
        variant = _Variant.of(probe.generator, change)
        if (made := _of_same_layers(variant, probe)) is None:
            continue
        names = frozenset(name for name in {*own, *made.firm} if own.get(name) != made.firm.get(name))
        (rest if names in changed else telling).append(variant)
        changed.add(names)
    return [*telling, *(_Variant.of(sibling, given) for sibling in siblings), *rest]


def _mixes(probe: Failing, failing: Sequence[Failing]) -> Iterator[_Variant]:
    """Each has other values, and many of the changes that left the fault alone. So what they share is what matters."""
    whole, given = seeded(sorted(probe.given.values())), probe.given
    for _ in range(_MIXES if failing else 0):
        mixed = given | {next(iter(given)): whole(0, 2**16)}
        for _ in range(whole(0, min(len(failing), len(given)))):
            mixed |= {
                key: value
                for key, value in failing[whole(0, len(failing) - 1)].given.items()
                if given.get(key) != value
            }
        yield _Variant.of(failing[whole(0, len(failing) - 1)].generator, mixed)


def varied(
    bench: Bench, probe: Failing, siblings: Sequence[Generator], is_same: Callable[[Symptom], bool], deadline: float
) -> tuple[list[Failing], list[Features]]:
    """The neighbours that fail in a way that `is_same`, and those that are right.

    `siblings` make the operator for other types.
    """
    failing: list[Failing] = []

    def healthy(variants: Iterable[_Variant], until: float) -> list[_Variant]:
        """Those that are right. The ones that fail are kept, and those that it has no time for are left out."""
        found, waiting = [], iter(variants)
        while time.monotonic() < until and (batch := list(itertools.islice(waiting, _AT_ONCE))):
            # Probes beside a crash are likely to crash, and would take each other along.
            trials = bench.run([each.case for each in batch], shared=probe.symptom.trial.wrong is not None)
            for variant, trial in zip(batch, trials, strict=True):
                if (shown := symptom(bench, trial, variant.generator.type)) and is_same(shown):
                    failing.append(Failing(variant.generator, variant.choices, shown))
                elif trial.status == "right":
                    found.append(variant)
        return found

    began, span = time.monotonic(), deadline - time.monotonic()
    right = again = healthy(_neighbours(probe, siblings, began + span * 0.25), began + span * 0.7)
    # A small probe can be right by luck.
    for _ in range(_VALUE_SETS - 1 if probe.symptom.trial.wrong else 0):
        again = healthy((variant.with_other_values() for variant in again), began + span * 0.85)
    unlucky = {_structure(each.generator, each.choices) for each in failing}
    right = [each for each in right if _structure(each.generator, each.choices) not in unlucky]
    healthy(_mixes(probe, [*failing]), deadline)
    return failing, [made for variant in right if (made := _of_same_layers(variant, probe))]


def _structure(generator: Generator, choices: Mapping[Hashable, Choice]) -> Hashable:
    return generator.key, tuple((key, choice.value) for key, choice in choices.items())[1:]


def _of_same_layers(variant: _Variant, probe: Failing) -> Features | None:
    own = probe.symptom.features.firm[TYPE] if variant.generator is probe.generator else variant.generator.type
    return described_like(str(own), variant.case, probe.symptom)
