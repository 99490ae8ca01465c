"""Functions that the files of a package add themselves to, so that there is no list to edit."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Function = TypeVar("Function")


class Catalogue(Generic[Function]):
    def __init__(self, package: str) -> None:
        self._package, self._imported = package, False
        self._entries: list[tuple[int, Function]] = []

    def add(self, rank: int) -> Callable[[Function], Function]:
        """A decorator. The lowest `rank` comes first."""

        def register(function: Function) -> Function:
            self._entries.append((rank, function))
            return function

        return register

    def __iter__(self) -> Iterator[Function]:
        if not self._imported:
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")
            self._imported = True
        return (function for _, function in sorted(self._entries, key=lambda entry: entry[0]))
