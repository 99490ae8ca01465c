"""The families of mistakes. Each is a function in this folder, marked with `@family`."""

import functools
import importlib
import pkgutil
from collections.abc import Callable

from layertap.causes.trial import Mistakes, Trial

Family = Callable[[Trial], Mistakes]
_families: list[tuple[int, Family]] = []


def family(rank: int) -> Callable[[Family], Family]:
    """Where several mistakes fit, those of the lowest `rank` are named first: give the most specific the lowest."""

    def register(function: Family) -> Family:
        _families.append((rank, function))
        return function

    return register


@functools.cache
def _import_all() -> None:
    for module in pkgutil.iter_modules(importlib.import_module(__package__).__path__):
        importlib.import_module(f"{__package__}.{module.name}")


def mistakes(trial: Trial) -> Mistakes:
    _import_all()
    for _, function in sorted(_families, key=lambda pair: pair[0]):
        yield from function(trial)
