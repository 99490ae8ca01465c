"""The step that observes: inferences on the suspect, with taps and without, or those that a dump holds."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from typing import TYPE_CHECKING

from layertap.base.errors import InputError, RuntimeFailure
from layertap.graph import Graph
from layertap.judging.exact_run import ExactRun
from layertap.judging.judge import Rules
from layertap.judging.observation import Observation, RunFacts, Sample
from layertap.judging.untouched import identical
from layertap.probing.pinned import drawn_in, pinned
from layertap.probing.probe import Probe, Suspect
from layertap.reference.sizes import in_step_with

if TYPE_CHECKING:
    from layertap.dumps.matching import Matched


def observe(suspect: Suspect, graph: Graph, samples: Iterable[Sample], rules: Rules) -> Iterator[Observation]:
    exact_run, fresh, inputs = ExactRun(graph), not rules.stateful, graph.named_inputs()
    last = len(samples) - 1 if isinstance(samples, Sized) else None
    tapped = untouched = unfused = None
    with (
        contextlib.ExitStack() as to_the_end,
        contextlib.ExitStack() as while_tapping,
        contextlib.ExitStack() as while_untouched,
    ):
        to_the_end.callback(exact_run.abandon)
        for number, sample in enumerate(samples):
            rules.progress(f"Running sample {number + 1} with taps")
            exact_run.start({tensor: sample[name] for name, tensor in inputs.items()}, fresh)
            tapped = tapped or while_tapping.enter_context(Probe(suspect, graph, True))
            values = tapped.run(sample, fresh)
            exact_run.compare_with(values)
            facts = RunFacts(tapped.precision, tapped.delegated, tapped.stand_ins)
            observation = Observation(values, facts, drawn=drawn_in(graph, values), exact_run=exact_run)
            if number == last:
                # The runtime needn't hold the weights twice.
                while_tapping.close()
            rules.progress(f"Running sample {number + 1} without taps")
            try:
                if untouched is None:
                    same_draws = pinned(graph, observation.drawn)
                    untouched = while_untouched.enter_context(Probe(suspect, same_draws.graph, False))
                outputs = untouched.run(same_draws.sample(sample, observation.drawn), fresh)
            except RuntimeFailure:
                yield observation
                raise
            if untouched.integer_kernels is not None:
                facts = replace(facts, integer_kernels=(untouched.integer_kernels, tapped.integer_kernels))
            if unfused is None and not identical(graph, values, outputs):
                unfused = untouched.unfused()
            facts = replace(facts, unfused=unfused)
            if number == last:
                while_untouched.close()
            yield replace(observation, facts=facts, untouched=outputs)


def observe_dump(graph: Graph, matched: "Matched", most: int | None, stateful: bool) -> Iterator[Observation]:
    """The dump's first `most` inferences."""
    exact_run = ExactRun(graph)
    for inference in itertools.islice(matched, most):
        missing = [tensor.name for tensor in graph.inputs if tensor not in inference.values]
        if missing:
            raise InputError(
                f"{matched.recording.path} doesn't hold the input {missing[0]!r}. Give what the device got with -i."
            )
        with in_step_with(inference.values.values()):
            exact_run.start({tensor: inference.values[tensor] for tensor in graph.inputs}, fresh=not stateful)
        exact_run.compare_with(inference.values)
        facts = RunFacts(matched.recording.precision, recorded=True)
        yield Observation(inference.values, facts, inference.blur, exact_run=exact_run)
