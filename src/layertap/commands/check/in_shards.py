"""`check` over shards of samples, in other processes."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from layertap import models
from layertap.backends.catalog import entry, require_reader
from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.commands import parallel
from layertap.commands.check.command import CheckOptions, inspected
from layertap.commands.check.merging import merge
from layertap.graph import Graph
from layertap.inputs import gather, with_loader, with_shapes
from layertap.results.check import CheckResult

#: Each shard loads the model anew, and is held in memory.
_LARGEST_SHARD = 64


def _open(
    backend: str, options: CheckOptions, graphs: list[Graph], _: contextlib.ExitStack
) -> Callable[[Any], CheckResult]:
    def work(shard: Any) -> CheckResult:
        with inspected(graphs[0], backend, shard, options) as inspection:
            return inspection.result

    return work


def sharded_check(model: PathLike | Graph, backend: str, inputs: Any, options: CheckOptions) -> CheckResult:
    parallel.validate(options.jobs, options.scheduler)
    if options.stateful or options.observed is not None:
        raise InputError("--stateful and --observed take the samples in order. Leave --jobs and --scheduler out.")
    graph = model if isinstance(model, Graph) else models.load(model, options.signature)
    require_reader([backend], graph.format)
    reading = options.reading(not entry(backend).resizes)
    data = gather(with_shapes(graph, options.shapes or {}), with_loader(inputs, options.loader), reading)
    result = CheckResult(graph.name if isinstance(model, Graph) else os.fspath(model), backend, inputs=data.describe())
    opener = functools.partial(_open, backend, replace(options, loader=None, samples=None, layout=None))
    job = parallel.packed(opener, [graph], options.signature)
    samples, size = iter(data), min(_LARGEST_SHARD, math.ceil(len(data) / (options.jobs or 8)))
    shards = iter(lambda: list(itertools.islice(samples, size)), [])
    if options.scheduler:
        parts = parallel.on_cluster(job, options.scheduler, shards)
    else:
        parts = parallel.on_processes(job, options.jobs or 1, shards)
    for part in parts:
        merge(result, part)
    return result
