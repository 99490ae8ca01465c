"""Running a model as it is, on the real runtime, and measuring its outputs against the twin's."""

import contextlib
import statistics
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from layertap.graph import Array, Graph
from layertap.probing.probe import Probe, Suspect
from layertap.quantization.comparison import Comparison, real_outputs, stored_inputs
from layertap.quantization.outputs import Sums, merge

#: Each process takes this many samples at a time.
_SHARD = 8


@dataclass
class Trial:
    sums: Sums = field(default_factory=dict)
    #: By sample: the largest share of noise in one output.
    noise: dict[int, float] = field(default_factory=dict)
    #: By sample: where each output has its highest value, in the model and in the twin.
    best: dict[int, list[tuple[int, int] | None]] = field(default_factory=dict)
    times: list[float] = field(default_factory=list)
    #: As the runtime counts them, if it does.
    integer_kernels: int | None = None

    def merge(self, other: "Trial") -> None:
        merge(self.sums, other.sums)
        self.noise |= other.noise
        self.best |= other.best
        self.times += other.times

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


def noise_share(sums: Sums) -> float:
    return max((each.noise / each.signal for each in sums.values() if each.signal), default=0.0)


class Trials:
    """`suspects` run in worker processes, one for each job, so a model that crashes its runtime is only refused."""

    def __init__(self, comparison: Comparison, suspects: Sequence[Suspect]) -> None:
        self._comparison, self._suspects = comparison, suspects
        self._reading = threading.Lock()

    def run(self, graph: Graph, numbers: Sequence[int], exact: Callable[[int], list[Array | None]]) -> Trial:
        """Raises `RuntimeFailure` if the runtime can't run it. The figures don't depend on the number of jobs."""
        shards = [numbers[start : start + _SHARD] for start in range(0, len(numbers), _SHARD)]
        suspects = self._suspects[: len(shards)]
        with contextlib.ExitStack() as stack:
            probes = [stack.enter_context(Probe(suspect, graph, False)) for suspect in suspects]
            total = Trial(integer_kernels=probes[0].integer_kernels)

            def work(probe: Probe, shard: Sequence[int]) -> Trial:
                return self._shard(probe, graph, shard, exact)

            pool = stack.enter_context(ThreadPoolExecutor(len(probes))) if len(probes) > 1 else None
            for start in range(0, len(shards), len(probes)):
                for part in (pool.map if pool else map)(work, probes, shards[start : start + len(probes)]):
                    total.merge(part)
        return total

    def _shard(
        self, probe: Probe, graph: Graph, numbers: Sequence[int], exact: Callable[[int], list[Array | None]]
    ) -> Trial:
        trial = Trial()
        for number in numbers:
            with self._reading:
                given, wanted = stored_inputs(graph, self._comparison.sample(number)), exact(number)
            found = real_outputs(graph.outputs, probe.run(given))
            sums = self._comparison.sums(wanted, found)
            best = [
                None if a is None or b is None or not (a.size and b.size) else (int(a.argmax()), int(b.argmax()))
                for a, b in zip(found, wanted, strict=True)
            ]
            trial.merge(Trial(sums, {number: noise_share(sums)}, {number: best}, [probe.seconds]))
        return trial
