"""The step that observes: inferences on the suspect, with taps and without, or those that a dump holds."""

import contextlib
import functools
import itertools
from collections.abc import Collection, Generator, Iterable, Iterator, Sized
from concurrent.futures import Future
from typing import TYPE_CHECKING

from layertap.base.background import started
from layertap.base.errors import InputError
from layertap.dialects import is_stateful
from layertap.graph import Graph, Layer
from layertap.judging.exact_run import ExactRun
from layertap.judging.judge import Rules
from layertap.judging.observation import Observation, RunFacts, Sample, UntouchedRun, Values, is_large
from layertap.judging.untouched import is_negligible
from layertap.probing.pinned import Pinned, drawn_in, pinned
from layertap.probing.probe import Probe, Suspect
from layertap.reference.sizes import in_step_with

if TYPE_CHECKING:
    from layertap.dumps.matching import Matched


def observe(
    suspect: Suspect, graph: Graph, samples: Iterable[Sample], rules: Rules
) -> Generator[Observation, None, None]:
    """Close it if it is not run to its end."""
    exact_run, fresh, inputs = ExactRun(graph), not rules.stateful, graph.named_inputs()
    last = len(samples) - 1 if isinstance(samples, Sized) else None
    tapped, untouched = None, _Untouched(suspect, graph)
    with contextlib.closing(untouched), contextlib.ExitStack() as while_tapping:
        try:
            for number, sample in enumerate(samples):
                rules.progress(f"Running sample {number + 1}")
                exact_run.start({tensor: sample[name] for name, tensor in inputs.items()}, fresh)
                tapped = tapped or while_tapping.enter_context(Probe(suspect, graph, True))
                values = tapped.run(sample, fresh, functools.partial(exact_run.compare_with, is_complete=False))
                exact_run.compare_with(values)
                if number == last:
                    # The runtime needn't hold the weights twice.
                    while_tapping.close()
                plain = untouched.start(sample, values, fresh, tapped.integer_kernels, is_last=number == last)
                facts = RunFacts(tapped.precision, tapped.placement, tapped.stand_ins)
                yield Observation(values, facts, untouched=plain, exact_run=exact_run)
        finally:
            exact_run.abandon()
            untouched.wait()


class _Untouched:
    """The model without taps, loaded when it is first needed."""

    def __init__(self, suspect: Suspect, graph: Graph) -> None:
        self._suspect, self._graph, self._stack = suspect, graph, contextlib.ExitStack()
        self._loaded: tuple[Pinned, Probe] | None = None
        self._unfused: Collection[Layer] | None = None
        self._running: Future[UntouchedRun] | None = None

    def start(
        self, sample: Sample, tapped: Values, fresh: bool, tapped_kernels: int | None, is_last: bool
    ) -> Future[UntouchedRun]:
        def run() -> UntouchedRun:
            drawn = drawn_in(self._graph, tapped)
            if self._loaded is None:
                same_draws = pinned(self._graph, drawn)
                self._loaded = same_draws, self._stack.enter_context(Probe(self._suspect, same_draws.graph, False))
            same_draws, probe = self._loaded
            outputs = probe.run(same_draws.sample(sample, drawn), fresh)
            if self._unfused is None and not is_negligible(self._graph, tapped, outputs):
                self._unfused = probe.unfused()
            if is_last:
                self._stack.close()
            kernels = None if probe.integer_kernels is None else (probe.integer_kernels, tapped_kernels)
            return UntouchedRun(outputs, drawn, kernels, self._unfused, probe.placement)

        # Judging a large one takes long enough for this to go on meanwhile.
        self._running = started(run, beside=is_large(tapped))
        return self._running

    def wait(self) -> None:
        """A worker takes one request at a time."""
        if self._running:
            self._running.exception()

    def close(self) -> None:
        self._stack.close()


def observe_dump(graph: Graph, matched: "Matched", most: int | None, stateful: bool) -> Iterator[Observation]:
    """The dump's first `most` inferences. Unless it is said to be `stateful`, its values tell whether it is."""
    from layertap.probing.carried_state import CarriedState

    exact_run, has_state = ExactRun(graph), any(map(is_stateful, graph.operations))
    carried = CarriedState(graph) if has_state and not stateful else None
    state_is_known = True
    for number, inference in enumerate(itertools.islice(matched, most)):
        missing = [tensor.name for tensor in graph.inputs if tensor not in inference.values]
        if missing and not inference.has_gaps:
            raise InputError(
                f"{matched.recording.path} doesn't hold the input {missing[0]!r}. Give what the device got with -i."
            )
        with in_step_with(inference.values.values()):
            fresh = carried.starts_afresh(inference.values) if carried else not stateful
        if not (fresh or state_is_known):
            matched.doubts[f"The state is not known after the damage, so only {number} inferences were judged"] = None
            return
        if carried and not fresh:
            matched.assumed["the device kept its state from one inference to the next"] = None
        state_is_known = not (has_state and inference.has_gaps)
        if not missing:
            with in_step_with(inference.values.values()):
                exact_run.start({tensor: inference.values[tensor] for tensor in graph.inputs}, fresh)
            exact_run.compare_with(inference.values)
        facts = RunFacts(matched.recording.precision, recorded=True)
        run = None if missing else exact_run
        yield Observation(inference.values, facts, inference.blur, None, run, fresh, inference.unverified)
