"""The first look at probes, a lot at a time. It may happen in another process, so it gives back little."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from layertap.generators.choices import Choices, leaning
from layertap.generators.generator import Generator
from layertap.probing.smallest_case import Case
from layertap.sweeping.bench import Bench, Status


@dataclass(frozen=True)
class Lot:
    """Some probes of one generator."""

    key: tuple[object, ...]
    numbers: range
    #: Whether they are likely enough to run for one load to be worth trying.
    shared: bool
    #: The arithmetics that the runtime is known for.
    habits: frozenset[str]


@dataclass(frozen=True)
class Screened:
    number: int
    status: Status
    reason: str
    arithmetics: frozenset[str]
    #: The same for probes that differ only in their sizes and values.
    make_up: int


def drawn(generator: Generator, seed: int, number: int) -> tuple[Case, Choices]:
    """The probe of that number. It depends on nothing else, so not on the machine or on what ran before."""
    choices = Choices(leaning((seed, *generator.key, number)))
    return generator.make(choices.whole), choices


def screen(
    bench: Bench, generators: Mapping[tuple[object, ...], Generator], seed: int, lot: Lot
) -> tuple[Lot, list[Screened]]:
    bench.expect(lot.habits)
    trials = bench.run([drawn(generators[lot.key], seed, number)[0] for number in lot.numbers], lot.shared)
    pairs = zip(lot.numbers, trials, strict=True)
    return lot, [
        Screened(number, trial.status, trial.reason, trial.arithmetics, _make_up(trial.case)) for number, trial in pairs
    ]


def _make_up(case: Case) -> int:
    layers = [
        (
            layer.operator,
            [value for value in layer.options.values() if isinstance(value, str | int | float | tuple)],
            [each and (each.dtype, len(each.shape), each.constant is None) for each in layer.inputs],
        )
        for layer in case.graph.operations
    ]
    return zlib.crc32(repr(layers).encode())
