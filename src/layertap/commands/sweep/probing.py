"""The step that probes: lots of probes, here or in other processes, until the time or the count is reached."""

import contextlib
import functools
import math
import pickle
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any

from layertap.commands import parallel
from layertap.commands.sweep import plan
from layertap.commands.sweep.options import SweepOptions
from layertap.graph import Graph
from layertap.judging.observation import Sample
from layertap.sweeping.bench import Bench
from layertap.sweeping.ledger import Ledger
from layertap.sweeping.screening import Lot, Screened, screen

_BAR = 24


@dataclass
class Prober:
    bench: Bench
    ledger: Ledger
    options: SweepOptions
    model: tuple[Graph, Sample] | None
    began: float
    _issued: int = 0

    @property
    def is_done(self) -> bool:
        return self._issued >= (self.options.probes or math.inf)

    def probe(self, until: float, found: int) -> None:
        """`found` is for the progress bar."""
        tried = self.ledger.tried
        with contextlib.closing(self._screened(self._lots(until))) as results:
            for lot, screened in results:
                self.ledger.enter(lot, screened)
                tried += len(screened)
                if self.options.progress:
                    self.options.progress(f"{self._bar(tried)} {tried:,} probes, {found} found")

    def _bar(self, tried: int) -> str:
        share = max(
            (time.monotonic() - self.began) / self.options.time_limit, tried / (self.options.probes or math.inf)
        )
        return f"[{'#' * round(_BAR * min(share, 1)):-<{_BAR}}]"

    def _lots(self, until: float) -> Iterator[Lot]:
        # However little time there is, something is tried.
        while not self.is_done and (time.monotonic() < until or not self._issued):
            lot = self.ledger.next_lot(self.options.probes - self._issued if self.options.probes else 2**31)
            self._issued += len(lot.numbers)
            yield lot

    def _screened(self, lots: Iterator[Lot]) -> Generator[tuple[Lot, list[Screened]], None, None]:
        options = self.options
        if not options.scheduler and options.jobs in (None, 1):
            generators = {key: account.generator for key, account in self.ledger.accounts.items()}
            yield from (screen(self.bench, generators, options.seed, lot) for lot in lots)
            return
        backend = parallel.pickled(self.bench.backend, f"The backend {self.bench.backend.name!r}")
        sample = self.model and dict(self.model[1])
        opener = functools.partial(_open, backend, replace(options, like=None, inputs=None, progress=None), sample)
        job = parallel.packed(opener, [self.model[0]] if self.model else [], options.signature)
        if options.scheduler:
            yield from parallel.on_cluster(job, options.scheduler, lots)
        else:
            yield from parallel.on_processes(job, options.jobs or 1, lots)


def _open(
    pickled_backend: bytes, options: SweepOptions, sample: Any, graphs: list[Graph], stack: contextlib.ExitStack
) -> Callable[[Lot], tuple[Lot, list[Screened]]]:
    backend = stack.enter_context(pickle.loads(pickled_backend))
    generators = plan.generators(backend.name, options, (graphs[0], sample) if graphs else None)
    bench = Bench(backend, options.backend_options or {})
    return functools.partial(screen, bench, {each.key: each for each in generators}, options.seed)
