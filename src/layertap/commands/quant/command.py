"""`quant`: a quantized model's loss by layer, over a data set."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap import models
from layertap.backends.catalog import entry, require_reader
from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.base.model_formats import DEFAULT_BACKENDS
from layertap.commands import parallel
from layertap.commands.options import SharedOptions
from layertap.commands.outline import outline
from layertap.commands.quant import causes
from layertap.commands.quant.bench import Bench, Pair
from layertap.commands.quant.figures import figures
from layertap.commands.quant.sensitivity import add_sensitivity
from layertap.commands.quant.setup import Setup
from layertap.commands.quant.shard import Shard, Tally, scores, tally
from layertap.commands.quant.statistics import fastest
from layertap.commands.quant.views import add_views
from layertap.graph import Array, Graph
from layertap.inputs import Samples, gather, is_empty, with_loader, with_shapes
from layertap.inputs.labels import read_labels
from layertap.passes.unsigned_activations import unsigned_activations
from layertap.results.quant import QuantResult, Skipped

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
    graph, name = graphs[0], entry(backend or DEFAULT_BACKENDS[graphs[0].format]).name
    require_reader([name], graph.format)
    blocks = outline({graph: graph.index})
    if entry(name).internals.prefers_unsigned:
        graph = graphs[0] = unsigned_activations(graph)
    pair = Pair(graph, graphs[1] if graphs[1:] else None, names[-1])
    reading = chosen.input_options(split_batches=True, defer_errors=True)
    inputs = with_loader(inputs, chosen.loader)
    data = gather(with_shapes(graph, chosen.shapes or {}), inputs, reading)
    output, labels = scores(pair), None
    if chosen.labels is not None:
        if output is None:
            raise InputError(f"{names[0]} has no output with one score for each class. Leave --labels out.")
        labels = read_labels(chosen.labels, data, math.prod(output.shape))
    result = QuantResult(names[0], name, names[1] if names[1:] else None, inputs=data.describe())
    setup = Setup(name, chosen.backend_options or {}, chosen.python, chosen.timeout)
    total = Tally()
    with contextlib.ExitStack() as stack:
        suspect, fast = setup.suspects(graph.format, stack)
        bench, result.runtime = Bench(pair, suspect, fast, stack), suspect.runtime.backend(name).version()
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
        _summarize(result, pair, total, data, labels)
        if result.interrupted:
            # The interrupted inference still holds the runtime's memory.
            bench = Bench(pair, *setup.suspects(graph.format, stack), stack)
        low, done = causes.suspects(pair, result.layers), sorted(total.answers)
        spread = done[:: math.ceil(len(done) / _CLOSER_LOOK)]
        worst = sorted(low.values(), key=lambda row: row.own_sqnr_db or 0)[:4]
        numbers = sorted({*spread, *(row.worst_sample for row in worst if row.worst_sample is not None)})
        result.findings = causes.find(bench, low, map(data.given, numbers), random=is_empty(inputs))
        result._outline = blocks
        add_views(bench, result.layers, data.given, chosen.details)
        if chosen.sensitivity and not result.interrupted:
            add_sensitivity(result, pair, fast, [*map(data.given, spread)])
    return result


def _validate(graphs: list[Graph], names: list[str], options: QuantOptions) -> None:
    tensors = graphs[0].tensors()
    if not any(each.quantization or each.dtype in ("float16", "int8", "uint8", "int4", "uint4") for each in tensors):
        raise InputError(f"{names[0]} is not quantized. Give the quantized model first, and the float one as --float.")
    if graphs[-1].format != graphs[0].format:
        raise InputError(f"{names[-1]} is not in the format of {names[0]}. Give the twin as {graphs[0].format}.")
    if graphs[1:] and any(layer.operator == "DynamicQuantizeLinear" for layer in graphs[0].operations):
        raise InputError(
            f"{names[0]} is quantized dynamically, which can't be matched to a twin. Use QDQ or QOperator."
        )
    if options.sensitivity and len(graphs) == 1:
        raise InputError("--sensitivity needs the float twin. Add --float TWIN.")
    parallel.validate(options.jobs, options.scheduler)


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


def _summarize(result: QuantResult, pair: Pair, total: Tally, data: Samples, labels: Array | None) -> None:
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
    ours, theirs = np.array([*total.answers.values()]).T
    if theirs.min() >= 0:
        result.top1_agreement = float(np.mean(ours == theirs))
    if labels is not None:
        right = labels[[*total.answers]]
        result.accuracy = {
            "float": float(np.mean(theirs == right)) if theirs.min() >= 0 else None,
            "quantized": float(np.mean(ours == right)),
        }
