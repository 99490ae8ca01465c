"""The step that seeks a workaround for each fault, on its smallest case, and then runs the whole model with it."""

import contextlib
import functools
import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from layertap.backends.catalog import entry
from layertap.backends.real import RealBackend
from layertap.backends.worker.entry import Alternative
from layertap.base.errors import InputError, RuntimeFailure
from layertap.dialects import dialect, draws_random
from layertap.graph import Graph, Layer
from layertap.judging.fault import Fault
from layertap.judging.judge import Judgement, Rules, judge
from layertap.judging.observation import Observation, RunFacts, Sample
from layertap.probing.fusion import search
from layertap.probing.observe import observe
from layertap.probing.probe import Probe, Suspect
from layertap.probing.smallest_case import Case, Reduction, cut_case
from layertap.probing.workarounds import Workaround, workarounds

#: After so many seconds, the remaining faults get none.
_PATIENCE = 20


def with_workarounds(
    suspect: Suspect, judgement: Judgement, faults: Sequence[Fault], samples: Iterable[Sample], rules: Rules
) -> list[Fault]:
    backend, options = suspect.runtime.backend(suspect.backend), suspect.options.model_options.get(suspect.backend, {})
    if rules.stateful or not isinstance(backend, RealBackend) or not entry(backend.name).internals.alternatives:
        return list(faults)
    graph, rules = judgement.graph, replace(rules, cells=0)
    deadline, found = time.monotonic() + _PATIENCE, []

    @functools.cache
    def still_wrong(setting: Alternative, number: int) -> set[Layer] | None:
        return _blamed(_under(suspect, setting), graph, _sample(samples, number), rules)

    for fault in faults:
        rules.progress("Looking for a workaround")
        is_worth_it = time.monotonic() < deadline and not any(map(draws_random, fault.layers))
        if is_worth_it and (case := small_case(suspect, graph, fault, _sample(samples, fault.sample), rules)):
            cures = functools.partial(_is_right, suspect, case, rules)
            for workaround in workarounds(backend, options, case.graph, cures):
                left = still_wrong(workaround.setting, fault.sample)
                if left is not None and left.isdisjoint(fault.layers):
                    fault = noted(fault, workaround)
                    break
        found.append(fault)
    return found


def noted(fault: Fault, workaround: Workaround) -> Fault:
    setting = workaround.setting
    return replace(fault, optimizers=workaround.optimizers, workaround=setting.flags, workaround_code=setting.code)


def _sample(samples: Iterable[Sample], number: int) -> Sample:
    return next(itertools.islice(samples, number, None))


def small_case(suspect: Suspect, graph: Graph, fault: Fault, sample: Sample, rules: Rules) -> Case | None:
    """The fewest layers that show the fault in one inference. Most need none but their own."""
    reduction = Reduction(suspect, rules, graph, sample, fault)
    if fault.evidence and fault.kind != "fusion":
        case = cut_case(graph, list(fault.layers), fault.evidence.observed)
        if reduction.shows(case):
            return case
    with contextlib.suppress(RuntimeFailure):
        return smallest[0] if (smallest := reduction.smallest()) else None
    return None


def _under(suspect: Suspect, setting: Alternative) -> Suspect:
    name = setting.backend or suspect.backend
    kept = {} if setting.backend else suspect.options.model_options.get(name, {})
    return Suspect(suspect.runtime, name, replace(suspect.options, model_options={name: {**kept, **setting.options}}))


def _is_right(suspect: Suspect, case: Case, rules: Rules, setting: Alternative) -> bool:
    graph = dialect(case.graph).grouped(case.graph)
    try:
        with Probe(_under(suspect, setting), graph, False) as probe:
            observation = Observation(probe.run(case.sample), RunFacts(probe.precision, probe.placement))
    except (RuntimeFailure, InputError):
        return False
    judgement = judge(graph, [observation], rules)
    return not judgement.faults and not any(record.why_unchecked for record in judgement.records.values())


def _blamed(suspect: Suspect, graph: Graph, sample: Sample, rules: Rules) -> set[Layer] | None:
    """The layers that are wrong or can't be judged in the whole model. None if it doesn't run."""
    with contextlib.closing(observe(suspect, graph, [sample], rules)) as observations:
        judgement = judge(graph, observations, rules)
    fusion = search(suspect, judgement, [sample], rules)
    if judgement.failure or fusion.failure:
        return None
    unchecked = {layer for layer, record in judgement.records.items() if record.why_unchecked}
    return unchecked.union(*(fault.layers for fault in (*judgement.faults, *fusion.faults)))
