"""`reduce`: for each finding, a folder that is ready for a bug report."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from layertap.backends.base import Backend
from layertap.base.errors import InputError, RuntimeFailure
from layertap.base.files import PathLike, safe_name
from layertap.commands.check.job import Job, open_job
from layertap.commands.check.options import CheckOptions
from layertap.commands.check.steps import CheckedGraph
from layertap.commands.check.whole import Checked, check_job
from layertap.commands.reduce.bug_report import Findings
from layertap.commands.reduce.folder import Setting, Shown, written
from layertap.commands.reduce.recorded import Recorded, recorded_case
from layertap.dialects import dialect, draws_random
from layertap.graph import Graph
from layertap.judging.fault import Fault
from layertap.passes.scramble import scrambled
from layertap.probing.smallest_case import Case, Reduction, WrongResult
from layertap.results.check import Device
from layertap.results.reduce import ReduceResult, Reproducer

_SCRAMBLE_SEEDS = (0, 1, 2, None)


def reduce(
    model: PathLike | Graph,
    backend: str | Backend | None,
    inputs: Any,
    folder: PathLike,
    scramble: bool = False,
    **options: Any,
) -> ReduceResult:
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise InputError(f"{folder} is a file. Give a folder for the reproducers.")
    if scramble and options.get("observed") is not None:
        raise InputError("--scramble must run the fault again, which a dump can't. Leave it out.")
    with open_job(model, backend, inputs, CheckOptions(**options)) as job:
        checked = check_job(job)
        reproducers = [
            _reproducer(job, checked.result.device, graph, trouble, Path(folder), scramble)
            for graph, trouble in _troubles(checked)
        ]
    return ReduceResult(checked.result, reproducers)


def _troubles(checked: Checked) -> Iterator[tuple[CheckedGraph, Fault | RuntimeFailure]]:
    main = checked.graphs[0]
    if main.failure:
        yield main, main.failure
    for graph in checked.graphs:
        for fault in graph.faults:
            yield graph, fault


def _reproducer(
    job: Job,
    device: Device | None,
    checked: CheckedGraph,
    trouble: Fault | RuntimeFailure,
    folder: Path,
    scramble: bool,
) -> Reproducer:
    if isinstance(trouble, Fault):
        made, number = Reproducer(trouble.kind, checked.subgraph, trouble.indices), trouble.sample
    else:
        made, number = Reproducer(trouble.kind, 0, []), checked.failed_sample
    if isinstance(trouble, Fault) and any(map(draws_random, trouble.layers)):
        return replace(made, message="it is random, so there are no expected values to compare with")
    if job.options.observed is not None:
        assert isinstance(trouble, Fault)
        return _from_dump(job, made, recorded_case(checked, trouble, replace(job.rules, cells=0)), trouble, folder)
    sample = next(itertools.islice(checked.samples, number, None))
    rules = replace(job.rules, cells=0)
    reduction = Reduction(job.suspect, rules, checked.judgement.graph, sample, trouble)
    smallest = reduction.smallest()
    shown = smallest and reduction.shows(smallest[0])
    if not (smallest and shown):
        return replace(made, message="it doesn't show again in one inference from a fresh state")
    case, layers = smallest
    indices = [layer.index or 0 for layer in layers]
    made = replace(made, blamed=made.blamed or indices, layers=indices, operators=[layer.operator for layer in layers])
    if scramble:
        made.scrambled = "nothing"
        for seed in _SCRAMBLE_SEEDS:
            other = Case(scrambled(case.graph, seed), case.inputs)
            if again := reduction.shows(other):
                case, shown, made.scrambled = other, again, "names" if seed is None else "weights and names"
                break
    return _saved(job, device, made, case, shown, trouble, folder)


def _from_dump(
    job: Job, made: Reproducer, found: tuple[Case, WrongResult] | str, fault: Fault, folder: Path
) -> Reproducer:
    if isinstance(found, str):
        return replace(made, message=found)
    made = replace(made, layers=fault.indices, operators=[layer.operator for layer in fault.layers])
    return _saved(job, None, made, *found, fault, folder)


def _saved(
    job: Job,
    device: Device | None,
    made: Reproducer,
    case: Case,
    shown: Shown,
    trouble: Fault | RuntimeFailure,
    folder: Path,
) -> Reproducer:
    backend = job.suspect.runtime.backend(job.suspect.backend) if job.options.observed is None else Recorded()
    setting = Setting(backend, job.suspect.options.model_options.get(backend.name, {}), job.options.timeout, device)
    layers = "-".join(map(str, made.blamed[:4]))
    where = f"subgraph-{made.subgraph}-{layers}" if made.subgraph else layers
    path, message = written(
        setting, case, shown, made.operators, folder, safe_name(f"{made.kind}-layer-{where}"), _known(case, trouble)
    )
    return replace(made, folder=path, message=message)


def _known(case: Case, trouble: Fault | RuntimeFailure) -> Findings:
    """Nothing was varied, so the condition is all that sets these layers apart from the plainest ones."""
    layers = dialect(case.graph).grouped(case.graph).operations
    options = (f"{name}={value}" for layer in layers for name, value in dialect(layer).set_options(layer).items())
    together = ["only when the layers are fused"] * (isinstance(trouble, Fault) and trouble.kind == "fusion")
    condition = ", ".join([*dict.fromkeys(tensor.dtype for tensor in case.graph.inputs), *options, *together])
    if not isinstance(trouble, Fault):
        return Findings(condition=condition)
    # A cause may name a tensor, which --scramble is to keep private.
    names = {tensor.name for tensor in case.graph.tensors()}
    cause = trouble.cause and re.sub(
        r"'([^']*)'", lambda found: found[0] if found[1] in names else "a tensor", trouble.cause
    )
    return Findings(cause, condition, trouble.workaround_code or trouble.workaround, trouble.optimizers)
