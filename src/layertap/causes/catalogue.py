"""The families of mistakes. Each is a function in this folder, marked with `@family`."""

from collections.abc import Callable

from layertap.base.catalogue import Catalogue
from layertap.causes.trial import Mistakes, Trial

_FAMILIES = Catalogue[Callable[[Trial], Mistakes]]("layertap.causes")
#: Where several mistakes fit, those of the lowest `rank` are named first: give the most specific the lowest.
family = _FAMILIES.add
_RARE = Catalogue[Callable[[Trial], Mistakes]]("layertap.causes")
#: For a family that yields only on extreme values or scales. So it can't fit by chance, however few values are wrong.
rare_family = _RARE.add
_GENERAL = Catalogue[Callable[[Trial], Mistakes]]("layertap.causes")
#: For a family that has a number to solve for, or that says in other words what others say. It is the last resort.
general_family = _GENERAL.add


def mistakes(trial: Trial) -> Mistakes:
    for function in _FAMILIES:
        yield from function(trial)


def rare_mistakes(trial: Trial) -> Mistakes:
    for function in _RARE:
        yield from function(trial)


def general_mistakes(trial: Trial) -> Mistakes:
    for function in _GENERAL:
        yield from function(trial)
