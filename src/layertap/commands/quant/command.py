"""`quant`: a quantized model's loss by layer, over a data set."""

import contextlib
import math
import os
import textwrap
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layertap import models
from layertap.backends.catalog import entry, require_reader
from layertap.base.errors import InputError, RuntimeFailure
from layertap.base.files import PathLike
from layertap.base.mapped import unchanged
from layertap.base.model_formats import DEFAULT_BACKENDS
from layertap.commands import parallel
from layertap.commands.options import SharedOptions
from layertap.commands.outline import outline
from layertap.commands.quant.bench import Bench
from layertap.commands.quant.figures import figures
from layertap.commands.quant.findings import add_findings
from layertap.commands.quant.sensitivity import keep_in_float, sensitivities
from layertap.commands.quant.setup import Setup
from layertap.commands.quant.shard import Shard, Tally, tally
from layertap.commands.quant.statistics import fastest
from layertap.commands.quant.views import add_views
from layertap.graph import Array, Graph
from layertap.inputs import Samples, gather, is_empty, with_loader, with_shapes
from layertap.passes.unsigned_activations import unsigned_activations
from layertap.probing.probe import Suspect
from layertap.quantization.classes import class_scores, labels_for
from layertap.quantization.outputs import Yardstick
from layertap.quantization.pairing.pair import Pair, is_narrow
from layertap.quantization.study import Study
from layertap.results.quant import GOAL_DB, QuantResult, Skipped

_SHARD = 8
#: Other processes are started when one would need this many seconds.
_WORTH_STARTING = 10
#: How many samples causes and sensitivity are measured on.
_CLOSER_LOOK = 32


@dataclass(frozen=True, kw_only=True)
class QuantOptions(SharedOptions):
    """The keywords of `quant`. Each but `progress` is the command line's option of that name."""

    labels: Any = None
    sensitivity: bool = False
    #: Called with the number of samples done, and of all.
    progress: Callable[[int, int], object] | None = None


def quant(
    model: PathLike | Graph,
    float_model: PathLike | Graph | None = None,
    inputs: Any = None,
    backend: str | None = None,
    **options: Any,
) -> QuantResult:
    """Measure what each layer of `model` loses against its float twin, and find the causes.

    `inputs` is as for `check`, and the keywords are the command line's options. After Ctrl-C, the result covers the
    samples done so far and has `interrupted` set.
    """
    chosen = QuantOptions(**options)
    given = [each for each in (model, float_model) if each is not None]
    graphs = [each if isinstance(each, Graph) else models.load(each, chosen.signature) for each in given]
    names = [each.name if isinstance(each, Graph) else os.fspath(each) for each in given]
    _validate(graphs, names, chosen)
    notes = []
    if graphs[-1].format != graphs[0].format:
        from layertap.commands.quant.other_format import in_own_format

        graphs[1] = in_own_format(graphs[0], graphs[1], names, chosen.shapes or {})
        notes.append("The twin is in another format, so its weights were put into a float copy of this model.")
    graph, name = graphs[0], entry(backend or DEFAULT_BACKENDS[graphs[0].format]).name
    require_reader([name], graph.format)
    blocks = outline({graph: graph.index})
    if entry(name).internals.prefers_unsigned:
        graph = graphs[0] = unsigned_activations(graph)
    pair = Pair(graph, graphs[1] if graphs[1:] else None, names[-1])
    reading = chosen.input_options(split_batches=True, defer_errors=True)
    inputs = with_loader(inputs, chosen.loader)
    data = gather(with_shapes(graph, chosen.shapes or {}), inputs, reading)
    scores = class_scores(pair, chosen.labels is not None)
    labels = labels_for(graph, scores, chosen.labels, data, names[0])
    result = QuantResult(names[0], name, names[1] if names[1:] else None, inputs=data.describe(), notes=notes)
    setup = Setup(name, chosen.backend_options or {}, chosen.python, chosen.timeout, chosen.remote)
    total = Tally()
    with unchanged(*given), contextlib.ExitStack() as stack:
        setup, bench, fast = _opened(result, pair, setup, may_fall_back=backend is None, stack=stack)
        parts = _tallies(
            bench,
            _shards(data, total),
            len(data),
            chosen,
            lambda: parallel.packed(setup.open, graphs, chosen.signature),
        )
        try:
            for part in parts:
                total.merge(part)
                if chosen.progress:
                    chosen.progress(len(total.answers) + len(total.skipped), len(data))
        except KeyboardInterrupt:
            if not total.answers:
                raise
            result.interrupted = True
        finally:
            parts.close()
        _summarize(result, pair, total, data)
        if scores is not None:
            _add_answers(result, total, labels)
        if result.interrupted:
            # The interrupted inference still holds the runtime's memory.
            bench = Bench(pair, *setup.suspects(graph.format, stack), stack)
        done = sorted(total.answers)
        spread = done[:: math.ceil(len(done) / _CLOSER_LOOK)]

        def study(numbers: list[int]) -> Study:
            return Study(pair, data.given, numbers, [setup.apart(stack)], fast, GOAL_DB, stack)

        real_db = Yardstick(total.outputs).worst_db(total.outputs)
        add_findings(result, bench, study, data, spread, real_db, random=is_empty(inputs))
        result._outline = blocks
        add_views(bench, result.layers, data.given, chosen.details)
        if chosen.sensitivity and not result.interrupted:
            _add_sensitivity(result, pair, study(spread))
    return result


def _opened(
    result: QuantResult, pair: Pair, setup: Setup, may_fall_back: bool, stack: contextlib.ExitStack
) -> tuple[Setup, Bench, Suspect]:
    """With the runtime for float models. Absurd scales, which are what `quant` is to find, make fast kernels refuse."""
    suspect, fast = setup.suspects(pair.graph.format, stack)
    setup.require_device(suspect, pair.graph)
    try:
        bench = Bench(pair, suspect, fast, stack)
    except RuntimeFailure as failure:
        if not may_fall_back or setup.backend_options or failure.kind != "refused":
            raise
        result.notes.append(f"The exact reference ran the model, because {textwrap.shorten(str(failure), 200)}")
        return _opened(result, pair, replace(setup, backend="reference"), False, stack)
    result.backend, result.runtime = setup.backend, suspect.runtime.backend(setup.backend).version()
    return setup, bench, fast


def _validate(graphs: list[Graph], names: list[str], options: QuantOptions) -> None:
    if not is_narrow(graphs[0]) and not _is_fused(graphs[0], graphs[-1]):
        raise InputError(f"{names[0]} is not quantized. Give the quantized model first, and the float one as --float.")
    if options.sensitivity and len(graphs) == 1:
        raise InputError("--sensitivity needs the float twin. Add --float TWIN.")
    parallel.validate(options.jobs, options.scheduler)


def _is_fused(graph: Graph, twin: Graph) -> bool:
    """Whether an ONNX model does in fewer layers, and with operators of its own, what a float32 twin does."""
    if {graph.format, twin.format} != {"onnx"} or any(
        tensor.quantization or tensor.dtype == "float16" for tensor in twin.producers()
    ):
        return False
    ours, theirs = ([layer.operator for layer in each.operations] for each in (graph, twin))
    is_quantized = any("Quantize" in operator or "NBits" in operator for operator in theirs)
    return len(ours) < len(theirs) and not set(ours) <= set(theirs) and not is_quantized


def _shards(data: Samples, total: Tally) -> Iterator[Shard]:
    for start in range(0, len(data), _SHARD):
        shard = []
        for number in range(start, min(start + _SHARD, len(data))):
            try:
                shard.append((number, data.given(number)))
            except InputError as error:
                total.skipped[number] = str(error)
        yield shard


def _tallies(
    bench: Bench, shards: Iterator[Shard], count: int, options: QuantOptions, job: Callable[[], parallel.Job]
) -> Generator[Tally, None, None]:
    if options.scheduler:
        yield from parallel.on_cluster(job(), options.scheduler, shards)
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    jobs = options.jobs or cores
    if options.jobs in (None, 1):
        for number, shard in enumerate(shards):
            began = time.perf_counter()
            yield tally(bench, shard, fastest())
            left = (time.perf_counter() - began) * (count / _SHARD - number - 1)
            # The first shard pays for warming up, and says little about the rest.
            if number and jobs > 1 and left > _WORTH_STARTING:
                break
        else:
            return
    yield from parallel.on_processes(job(), jobs, shards)


def _summarize(result: QuantResult, pair: Pair, total: Tally, data: Samples) -> None:
    result.samples = len(total.answers)
    result.skipped = [Skipped(number, data.source(number), why) for number, why in sorted(total.skipped.items())]
    if not result.samples:
        first = result.skipped[0]
        raise InputError(
            f"No sample can be used. The first is {first.source}: {first.reason.rstrip('.')}. Mend the data."
        )
    result.layers = [figures(pair, point, total.totals.get(i)) for i, point in enumerate(pair.points)]
    if pair.twins:
        alone = [row.tensors[0] for row in result.layers if row.twin is None]
        result.unmatched = list(dict.fromkeys(alone + [tensor.name for tensor in pair.twins.left_over]))
        for row in (each for each in result.layers if each.twin is None):
            row.status, row.note = "unchecked", "it has no twin, so its weights were not compared"
    else:
        result.notes.append("Without --float, only ranges are judged: not weights, biases or accumulated loss.")
    result.outputs = Yardstick(total.outputs).losses(total.outputs, [tensor.name for tensor in pair.graph.outputs])


def _add_sensitivity(result: QuantResult, pair: Pair, study: Study) -> None:
    found, kept = sensitivities(study), keep_in_float(study)
    for point, row in zip(pair.points, result.layers, strict=True):
        row.sensitivity_db = found.get(point.tensor)
    result.keep_in_float, result.keep_in_float_patterns = kept.names, kept.patterns
    result.notes += kept.notes


def _add_answers(result: QuantResult, total: Tally, labels: Array | None) -> None:
    ours, theirs = np.array([*total.answers.values()]).T
    if theirs.min() >= 0:
        result.top1_agreement = float(np.mean(ours == theirs))
    if labels is not None:
        right = labels[[*total.answers]]
        result.accuracy = {
            "float": float(np.mean(theirs == right)) if theirs.min() >= 0 else None,
            "quantized": float(np.mean(ours == right)),
        }
