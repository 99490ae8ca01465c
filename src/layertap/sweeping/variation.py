"""Making a failing probe again with other choices: simpler ones to shrink it, and all others to see what matters."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from layertap.generators.choices import Choice, Choices, seeded, simplest
from layertap.generators.generator import Generator
from layertap.probing.smallest_case import Case
from layertap.sweeping.bench import Bench
from layertap.sweeping.features import TYPE, Features
from layertap.sweeping.symptom import Symptom, described, symptom, working_layers

#: A choice among more values than this is tried at only some.
_ALL_VALUES = 9
#: A neighbour counts as healthy once it is right on so many sets of values.
_VALUE_SETS = 3
_AT_ONCE, _MIXES = 16, 32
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


def _made(generator: Generator, given: Given) -> tuple[Case, Choices]:
    choices = Choices(simplest, given)
    return generator.make(choices.whole), choices


def shrunk(bench: Bench, start: Failing, is_same: Callable[[Symptom], bool], deadline: float) -> Failing:
    """With each choice as low as it can be while the probe still fails in a way that `is_same`."""
    best, changed = start, True
    while changed:
        changed = False
        for key in best.structure:
            for value in _lower(best.choices[key]) if key in best.choices else ():
                if time.monotonic() > deadline:
                    return best
                case, choices = _made(best.generator, best.given | {key: value})
                found = symptom(bench, bench.alone(case), best.generator.type)
                if found and is_same(found):
                    best, changed = Failing(best.generator, choices.made, found), True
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


def _neighbours(probe: Failing, siblings: Sequence[Generator]) -> Iterator[tuple[Generator, Given]]:
    """Each differs in its type, or in one choice. Every choice has its turn before any has a second."""
    given = probe.given
    yield from ((sibling, given) for sibling in siblings)
    others = {key: _others(probe.choices[key]) for key in probe.structure}
    for turn in range(max(map(len, others.values()), default=0)):
        yield from (
            (probe.generator, given | {key: values[-1 - turn]}) for key, values in others.items() if turn < len(values)
        )


def _mixes(probe: Failing, failing: Sequence[Failing]) -> Iterator[tuple[Generator, Given]]:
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
        yield failing[whole(0, len(failing) - 1)].generator, mixed


def varied(
    bench: Bench, probe: Failing, siblings: Sequence[Generator], is_same: Callable[[Symptom], bool], deadline: float
) -> tuple[list[Failing], list[Features]]:
    """The neighbours that fail in a way that `is_same`, and those that are right.

    `siblings` make the operator for other types.
    """
    now = time.monotonic()
    failing, right = _tried(bench, probe, _neighbours(probe, siblings), is_same, now + (deadline - now) * 0.8)
    more, _ = _tried(bench, probe, _mixes(probe, failing), is_same, deadline, value_sets=1)
    return failing + more, right


def _tried(
    bench: Bench,
    probe: Failing,
    neighbours: Iterable[tuple[Generator, Given]],
    is_same: Callable[[Symptom], bool],
    deadline: float,
    value_sets: int = _VALUE_SETS,
) -> tuple[list[Failing], list[Features]]:
    failing: list[Failing] = []
    right: list[Features] = []
    seed, seen = next(iter(probe.choices)), {_mark(probe.generator, probe.given)}
    waiting = [(generator, given, 0) for generator, given in neighbours]
    while waiting and time.monotonic() < deadline:
        batch, waiting = waiting[:_AT_ONCE], waiting[_AT_ONCE:]
        made = []
        for generator, given, turn in batch:
            case, choices = _made(generator, {**given, seed: given[seed] ^ turn})
            if (mark := _mark(generator, {key: each.value for key, each in choices.made.items()})) not in seen:
                seen.add(mark)
                made.append((generator, given, turn, case, choices))
        # Probes beside a crash are likely to crash, and would take each other along.
        trials = bench.run([each[3] for each in made], shared=probe.symptom.trial.wrong is not None)
        for (generator, given, turn, case, choices), trial in zip(made, trials, strict=True):
            if (found := symptom(bench, trial, generator.type)) and is_same(found):
                failing.append(Failing(generator, choices.made, found))
            elif trial.status == "right" and turn + 1 < value_sets and probe.symptom.trial.wrong:
                waiting.insert(0, (generator, given, turn + 1))
            elif trial.status == "right" and (healthy := _of_same_layers(generator, case, probe)):
                right.append(healthy)
    return failing, right


def _mark(generator: Generator, given: Given) -> Hashable:
    return generator.key, tuple(given.items())


def _of_same_layers(generator: Generator, case: Case, probe: Failing) -> Features | None:
    """None if the neighbour lacks one of the operators, and so tells nothing new."""
    layers, chosen = working_layers(case), []
    for operator in probe.symptom.operators:
        chosen += [layer for layer in layers if layer.operator == operator and layer not in chosen][:1]
    kind = probe.symptom.features.firm[TYPE] if generator is probe.generator else generator.type
    return described(str(kind), case, chosen) if len(chosen) == len(probe.symptom.operators) else None
