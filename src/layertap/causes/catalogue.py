"""The families of mistakes. Each is a function in this folder, marked with `@family`."""

from collections.abc import Callable

from layertap.base.catalogue import Catalogue
from layertap.causes.trial import Mistakes, Trial

_FAMILIES = Catalogue[Callable[[Trial], Mistakes]]("layertap.causes")
#: Where several mistakes fit, those of the lowest `rank` are named first: give the most specific the lowest.
family = _FAMILIES.add


def mistakes(trial: Trial) -> Mistakes:
    for function in _FAMILIES:
        yield from function(trial)
