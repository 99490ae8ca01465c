"""`fix`: search for edits, prove the edited model, and write it if it is better."""

import contextlib
import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from layertap import models
from layertap.backends.base import Backend
from layertap.backends.catalog import entry, require_reader
from layertap.base.errors import InputError
from layertap.base.files import PathLike, check_writable
from layertap.base.mapped import unchanged
from layertap.base.model_formats import DEFAULT_BACKENDS
from layertap.commands import parallel
from layertap.commands.fix.half_precision import HalfPrecision, float_pair
from layertap.commands.fix.options import FixOptions
from layertap.commands.fix.proof import Measured, Proof, split
from layertap.commands.fix.repair import Candidate, Repair, Task
from layertap.commands.fix.requantizing import Requantizing, quantized_pair
from layertap.commands.fix.saturation import with_default_kernels
from layertap.commands.quant.setup import Setup
from layertap.graph import Graph
from layertap.inputs import Samples, gather, is_empty, source_files, with_loader, with_shapes
from layertap.quantization.classes import class_scores, labels_for
from layertap.quantization.trials import Trials
from layertap.results.fix import FixResult
from layertap.results.quant import GOAL_DB

#: Float16 keeps about 60 dB, so a model that has less than this has lost far more than it had to.
_FLOAT16_DB = 40.0
#: The search aims this much higher than the target, as the proof has other samples. After a miss, it aims higher still.
_MARGINS_DB = (1.0, 3.0, 6.0, 12.0)
#: A model that misses the target is written only if it gains this much, and no output loses as much.
_BETTER_DB = 0.5
#: Accuracy on the proof's samples moves by chance. It may fall by one sample and this share.
_CHANCE = 0.02
_UNLIKE_SAMPLES = "It meets the target on the samples of the search, but not on the others. Give more samples."


def fix(
    model: PathLike | Graph,
    float_model: PathLike | Graph | None = None,
    inputs: Any = None,
    output: PathLike | None = None,
    backend: str | Backend | None = None,
    **options: Any,
) -> FixResult:
    """Mend the quantization of `model` by its float twin, or with `fp16` make it float16. With neither, rewrite the
    layers that `backend` gets wrong, or that are wrong in the dump `observed`. It goes to `output`.

    `inputs` is as for `check`, and the keywords are the command line's options. Nothing is written unless it is better.
    """
    chosen = FixOptions(**options)
    given = [each for each in (model, float_model) if each is not None]
    if float_model is None and not chosen.fp16:
        from layertap.commands.fix.kernels import fix_kernels

        return fix_kernels(model, inputs, _validated(given, inputs, output, chosen), backend, chosen)
    inputs = with_loader(inputs, chosen.loader)
    output = _validated(given, inputs, output, chosen)
    backend = backend.name if isinstance(backend, Backend) else backend
    graphs = [each if isinstance(each, Graph) else models.load(each, chosen.signature) for each in given]
    names = [each.name if isinstance(each, Graph) else os.fspath(each) for each in given]
    graph, name = graphs[0], entry(backend or DEFAULT_BACKENDS[graphs[0].format]).name
    require_reader([name], graph.format)
    pair = float_pair(graph, names[0]) if chosen.fp16 else quantized_pair(graphs, names)
    data = gather(with_shapes(graph, chosen.shapes or {}), inputs, chosen.input_options(True, defer_errors=True))
    scores = class_scores(pair, chosen.labels is not None)
    labels = labels_for(graph, scores, chosen.labels, data, names[0])
    target = chosen.target if chosen.target is not None else _FLOAT16_DB if chosen.fp16 else GOAL_DB
    result = FixResult(names[0], name, names[1] if names[1:] else None, target, inputs=data.describe())
    searched, proved = split(_usable(data, result))
    result.proved_samples, result.held_out = len(proved), searched != proved
    say = chosen.progress or (lambda _: None)
    with unchanged(*given), contextlib.ExitStack() as stack:
        setup = Setup(name, chosen.backend_options or {}, chosen.python, chosen.timeout, chosen.remote)
        suspects = [setup.apart(stack) for _ in range(chosen.jobs or 1)]
        fast, result.runtime = setup.fast(graph.format, stack), suspects[0].runtime.backend(name).version()
        setup.require_device(suspects[0], graph)
        say("Measuring the model")
        task = Task(pair, data.given, searched, suspects, fast, target, stack)
        repair: Repair = HalfPrecision(task) if chosen.fp16 else Requantizing(task, chosen.integer_only)
        result.searched_samples = len(repair.numbers)
        proof = Proof(repair.comparison, repair.trials, fast, proved, target, scores, labels, chosen.signature, stack)
        fixed = _attempt(result, graph, repair, proof, suffix := Path(output).suffix, say)
        if entry(name).internals.exact_options and not chosen.fp16:
            default = replace(proof, trials=Trials(repair.comparison, [*map(setup.as_given, suspects)]))
            fixed = with_default_kernels(result, graph, fixed, default, suffix)
        if fixed:
            models.save(fixed, output)
            result.output = os.fspath(output)
    return result


def _validated(given: list[PathLike | Graph], inputs: Any, output: PathLike | None, options: FixOptions) -> PathLike:
    if output is None:
        raise InputError("fix needs a path for the mended model. Add -o OUT.")
    if options.fp16 and (given[1:] or options.integer_only):
        raise InputError(
            "--fp16 starts from the float model alone. Give that as MODEL, without --float or --integer-only."
        )
    is_for_a_runtime = not (options.fp16 or given[1:])
    if is_for_a_runtime and (options.target is not None or options.jobs):
        raise InputError(
            "--target and --jobs are for mending a quantization. Add --float TWIN or --fp16, or leave them out."
        )
    if not is_for_a_runtime and (options.observed is not None or options.map is not None):
        raise InputError(
            "--observed is for a runtime's faults, and --float and --fp16 for a model's. Mend one at a time."
        )
    if is_empty(inputs) and not is_for_a_runtime:
        raise InputError("fix needs real data, as random inputs say nothing about a range. Add -i DATA.")
    if options.target is not None and not 0 < options.target < 200:
        raise InputError(f"--target is {options.target:g}, which is no SQNR to aim for. Give decibels, such as 20.")
    if options.scheduler:
        raise InputError("fix runs on this machine alone. Give --jobs in place of --scheduler.")
    parallel.validate(options.jobs, None)
    listed = inputs.values() if isinstance(inputs, dict) else inputs if isinstance(inputs, list | tuple) else [inputs]
    files = [
        each.origin and each.origin.path if isinstance(each, Graph) else each
        for each in (*given, *listed, options.labels, options.observed, options.map)
    ]
    check_writable(output, source_files([os.fspath(each) for each in files if isinstance(each, str | os.PathLike)]))
    return output


def _usable(data: Samples, result: FixResult) -> list[int]:
    """The samples that can be read, and that are finite. The others get a note."""
    reasons = {}
    for number in range(len(data)):
        try:
            if not all(np.isfinite(values).all() for values in data.given(number).values()):
                reasons[number] = f"{data.source(number)}: it holds NaN or infinity"
        except InputError as error:
            reasons[number] = str(error).rstrip(".")
    first = next(iter(reasons.values()), None)
    if len(reasons) == len(data):
        raise InputError(f"No sample can be used. The first is {first}. Mend the data.")
    if reasons:
        result.notes.append(f"{len(reasons)} of {len(data)} samples were skipped. The first is {first}.")
    return [number for number in range(len(data)) if number not in reasons]


def _attempt(
    result: FixResult, graph: Graph, repair: Repair, proof: Proof, suffix: str, say: Callable[[str], object]
) -> Graph | None:
    """Fill in the result. Returns the model to write, if any."""
    before = proof.of(graph)
    if before:
        result.before, result.float_accuracy = before.figures, before.float_accuracy
    else:
        result.notes.append(f"{result.backend} can't run the given model, so that has no figures.")
    if reason := repair.needless(before):
        result.reason = reason
        return None
    best: tuple[Candidate, Measured] | None = None
    for attempt, margin in enumerate(_MARGINS_DB):
        say(f"Searching for {(result.target_db or 0) + margin:g} dB")
        candidate = repair.candidate(10 ** (-margin / 10))
        after = candidate and proof.of_written(candidate.graph, suffix)
        if candidate and after and (best is None or after.excess < best[1].excess):
            best = candidate, after
        if (best and best[1].excess <= 1) or (candidate and not candidate.reaches_aim):
            break
        if attempt == 0 and result.held_out and candidate:
            result.notes.append("The first model missed the target on the proof's samples, so the search aimed higher.")
    if best is None or best[1].excess > 1:
        result.reason = _UNLIKE_SAMPLES if best and best[0].reaches_aim else repair.obstacle()
    if best is None:
        return None
    candidate, after = best
    if repair.must_improve and (harm := _no_better(before, after, result)):
        result.reason = f"{harm} {result.reason or ''}".strip()
        return None
    result.after, result.meets_target, result.float_accuracy = after.figures, after.excess <= 1, after.float_accuracy
    result.changes, result.interface_changes = candidate.changes, candidate.interface_changes
    result.notes += candidate.notes
    return candidate.graph


def _no_better(before: Measured | None, after: Measured, result: FixResult) -> str | None:
    """Why the edited model is not to be written, if so."""
    if before is None:
        return None
    gain_db = 10 * math.log10(before.excess / after.excess) if after.excess else math.inf
    if gain_db < (_BETTER_DB if after.excess > 1 else 0):
        return "No edit makes the model better."
    for old, new in zip(before.figures.outputs, after.figures.outputs, strict=True):
        if (
            old.sqnr_db is not None
            and new.sqnr_db is not None
            and new.sqnr_db < min(old.sqnr_db - _BETTER_DB, result.target_db or 0)
        ):
            return f"The edits that help would make the output {new.name!r} worse."
    was, now = before.figures.accuracy, after.figures.accuracy
    if was is not None and now is not None and was - now > 1 / result.proved_samples + _CHANCE:
        return f"The edits bring the model nearer to its twin, but lower its accuracy from {was:.1%} to {now:.1%}."
    return None
