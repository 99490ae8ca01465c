"""`reduce`: for each finding, a folder that is ready for a bug report."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from layertap.backends.base import Backend
from layertap.base.errors import InputError, RuntimeFailure
from layertap.base.files import PathLike, safe_name, scratch_beside, writing
from layertap.commands.check.job import Job, open_job
from layertap.commands.check.options import CheckOptions
from layertap.commands.check.steps import CheckedGraph
from layertap.commands.check.whole import Checked, check_job
from layertap.commands.reduce.c_arrays import c_arrays
from layertap.commands.reduce.recorded import Recorded, recorded_case
from layertap.commands.reduce.repro_script import MARK, Script
from layertap.dialects import draws_random
from layertap.dumps.numpy_files import array_key, write_arrays
from layertap.graph import Array, Graph
from layertap.judging.fault import Fault
from layertap.passes.scramble import scrambled
from layertap.probing.smallest_case import Case, Reduction, WrongResult
from layertap.reference import Evaluator, Unsupported
from layertap.results.check import Device
from layertap.results.reduce import ReduceResult, Reproducer

Shown = WrongResult | RuntimeFailure
_SCRAMBLE_SEEDS = (0, 1, 2, None)
# A biased kernel is called mended when it misrounds less than this share of what it does now.
_MENDED_SHARE = 0.6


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
    with writing(folder):
        return _saved(job, device, made, case, shown, folder)


def _from_dump(
    job: Job, made: Reproducer, found: tuple[Case, WrongResult] | str, fault: Fault, folder: Path
) -> Reproducer:
    if isinstance(found, str):
        return replace(made, message=found)
    made = replace(made, layers=fault.indices, operators=[layer.operator for layer in fault.layers])
    with writing(folder):
        return _saved(job, None, made, *found, folder)


def _backend(job: Job) -> Backend:
    return job.suspect.runtime.backend(job.suspect.backend) if job.options.observed is None else Recorded()


def _saved(job: Job, device: Device | None, made: Reproducer, case: Case, shown: Shown, folder: Path) -> Reproducer:
    """The folder appears only once its script has shown the fault."""
    backend = _backend(job)
    folder.mkdir(parents=True, exist_ok=True)
    with scratch_beside(folder / "new") as scratch:
        scratch.mkdir()
        content = backend.model_file(case.graph)
        model = f"model.{'circle' if content[4:8] == b'CIR0' else case.graph.format}"
        (scratch / model).write_bytes(content)
        archives = {"inputs": case.sample, "expected": _exact_outputs(case, shown)}
        if isinstance(backend, Recorded) and isinstance(shown, WrongResult):
            archives["observed"] = {tensor.name: shown.observed[tensor] for tensor in shown.judgement.graph.outputs}
            expected = [archives["expected"][tensor.name] for tensor in case.graph.outputs]
            (scratch / "repro.h").write_text(c_arrays(content, case.inputs, expected), "ascii")
        for name, arrays in archives.items():
            with open(scratch / f"{name}.npz", "wb") as stream:
                write_arrays(stream, {array_key(key): values for key, values in arrays.items()})
        (scratch / "repro.py").write_text(_script(job, device, made, case, shown, model), "utf-8")
        verified, message = _try(backend, scratch, 2 * job.options.timeout + 30)
        if not verified:
            return replace(made, message=f"the script doesn't show it with the runtime alone ({message})")
        return replace(made, message=message, folder=str(scratch.rename(_free_path(folder, made))))


def _free_path(folder: Path, made: Reproducer) -> Path:
    layers = "-".join(map(str, made.blamed[:4]))
    where = f"subgraph-{made.subgraph}-{layers}" if made.subgraph else layers
    stem = safe_name(f"{made.kind}-layer-{where}")
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(folder / name for name in names if not (folder / name).exists())


def _script(job: Job, device: Device | None, made: Reproducer, case: Case, shown: Shown, model: str) -> str:
    backend = _backend(job)
    what = shown.reason if isinstance(shown, RuntimeFailure) else shown.fault.summary
    # The command that reached it names the user's machines, which a bug report shouldn't.
    facts = [backend.version(), backend.cpu(), replace(device or Device(), remote=None).describe()]
    script = Script(
        f"{' + '.join(made.operators)} on {backend.name} ({'; '.join(filter(None, facts))}): {' '.join(what.split())}.",
        backend.reproducer(job.suspect.options.model_options.get(backend.name, {})).rstrip(),
        model,
        [array_key(tensor.name) for tensor in case.graph.inputs],
        [array_key(tensor.name) for tensor in case.graph.outputs],
    )
    if isinstance(shown, RuntimeFailure):
        return script.fails(job.options.timeout)
    worst, region = shown.record.worst, shown.record.region
    assert worst is not None
    slot = case.graph.outputs.index(worst.tensor)
    if shown.fault.kind == "overflow":
        return script.overflows(slot)
    expected, allowance = shown.judgement.outputs[worst.tensor]
    if shown.fault.kind == "rounding":
        misrounded = np.mean(shown.observed[worst.tensor].reshape(expected.stored.shape) != expected.stored)
        return script.biased(slot, _MENDED_SHARE * float(misrounded))
    # The script compares with rounded values, and quantized ones differ by whole steps.
    overall = region.could_hide if region else float(np.max(allowance))
    if worst.mismatch or worst.error > overall:
        return script.beyond(slot, overall, None)
    return script.beyond(slot, worst.allowance, worst.position)


def _exact_outputs(case: Case, shown: Shown) -> dict[str, Array]:
    if isinstance(shown, WrongResult):
        return {tensor.name: expected.stored for tensor, (expected, _) in shown.judgement.outputs.items()}
    # A loop that hangs the runtime would hold up the reference too.
    if shown.kind != "hung":
        with contextlib.suppress(Unsupported):
            return dict(zip(case.graph.named_outputs(), Evaluator().run(case.graph, case.inputs), strict=True))
    return {}


def _try(backend: Backend, folder: Path, timeout: float) -> tuple[bool, str]:
    done = backend.run_script(folder, timeout)
    if done["status"] is None:
        return False, "it didn't finish"
    marked = [line for line in done["errors"].splitlines() if line.startswith(MARK)]
    if done["status"] == 1 and marked:
        return True, marked[-1].removeprefix(MARK).strip()
    return False, ["", *(done["errors"] + done["output"]).strip().splitlines()][-1]
