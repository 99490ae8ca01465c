"""Settings under which a fault goes away: an optimizer pass switched off, another precision, level or delegate."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from layertap.backends.base import Backend
from layertap.backends.catalog import entry
from layertap.backends.worker.entry import Alternative
from layertap.base.errors import RuntimeFailure
from layertap.graph import Graph

#: A pass that is switched off may leave its work to another, and that to a third.
_MOST_TAKEOVERS = 4
#: Whether the fault is gone under a setting, with nothing else wrong.
Cures = Callable[[Alternative], bool]


@dataclass(frozen=True)
class Workaround:
    setting: Alternative
    #: The runtime's own passes that it switches off.
    optimizers: Sequence[str] = ()


def workarounds(backend: Backend, options: Mapping[str, Any], graph: Graph, cures: Cures) -> Iterator[Workaround]:
    """Those that cure the small model `graph`, the one that changes least first."""
    internals, texts = entry(backend.name).internals, {key: str(value) for key, value in options.items()}
    has_looked = False
    for setting in internals.alternatives(texts) if internals.alternatives else ():
        if not cures(setting):
            continue
        if setting.skips_passes and internals.without_passes and not has_looked:
            has_looked = True
            if passes := _guilty_passes(backend, texts, graph, cures):
                yield Workaround(internals.without_passes(texts, passes), passes)
        yield Workaround(setting)


def _guilty_passes(backend: Backend, options: dict[str, str], graph: Graph, cures: Cures) -> list[str]:
    """A set whose switching off cures it, and from which none can be spared."""
    internals = entry(backend.name).internals
    assert internals.without_passes
    without = internals.without_passes
    off = list(internals.hidden_passes)
    for _ in range(_MOST_TAKEOVERS):
        fired: list[str] = []
        setting = without(options, off[len(internals.hidden_passes) :])
        with contextlib.suppress(RuntimeFailure), backend.load(graph, options | setting.options) as program:
            fired = [name for name in program.passes() if name not in off]
        off += fired
        if cures(without(options, off)):
            return _fewest(off, lambda names: cures(without(options, names)))
        if not fired:
            break
    return []


def _fewest(names: list[str], suffice: Callable[[list[str]], bool]) -> list[str]:
    """The last ones are dropped first, so a rule stays in place of the pass that holds it."""
    size = len(names)
    while size > 1:
        size = (size + 1) // 2
        for start in reversed(range(0, len(names), size)):
            rest = names[:start] + names[start + size :]
            if rest and suffice(rest):
                names = rest
    return names
