"""`check` over shards of samples, in other processes."""

import contextlib
import functools
import itertools
import math
import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from layertap.backends.base import Backend
from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.commands import parallel
from layertap.commands.check.job import gather_samples, load, open_job
from layertap.commands.check.merging import merged
from layertap.commands.check.options import CheckOptions, backend_name
from layertap.commands.check.whole import check_job
from layertap.graph import Graph
from layertap.results.check import CheckResult

#: Each shard loads the model anew, and is held in memory.
_LARGEST_SHARD = 64
#: A cluster's size is not known beforehand.
_SHARDS_FOR_A_CLUSTER = 8


def check_in_shards(
    model: PathLike | Graph, backend: str | Backend | None, inputs: Any, options: CheckOptions
) -> CheckResult:
    """A backend that is given as an object is pickled, and starts its own worker in each process."""
    name = backend_name(model, backend, options)
    parallel.validate(options.jobs, options.scheduler)
    if options.stateful or options.observed is not None:
        raise InputError("--stateful and --observed take the samples in order. Leave --jobs and --scheduler out.")
    label, graph = load(model, options)
    data = gather_samples(graph, name, inputs, options)
    assert data is not None
    suspect = parallel.pickled(backend if isinstance(backend, Backend) else name, f"The backend {name!r}")
    opener = functools.partial(_open, suspect, replace(options, loader=None, samples=None, layout=None, progress=None))
    work = parallel.packed(opener, [graph], options.signature)
    samples, size = iter(data), min(_LARGEST_SHARD, math.ceil(len(data) / (options.jobs or _SHARDS_FOR_A_CLUSTER)))
    shards = iter(lambda: list(itertools.islice(samples, size)), [])
    if options.scheduler:
        parts = parallel.on_cluster(work, options.scheduler, shards)
    else:
        parts = parallel.on_processes(work, options.jobs or 1, shards)
    result = next(parts)
    for part in parts:
        result = merged(result, part, result.samples)
        if options.progress:
            options.progress(f"Judged {result.samples} of {len(data)} samples")
    result.model, result.inputs = label, data.describe()
    return result


def _open(
    pickled_backend: bytes, options: CheckOptions, graphs: list[Graph], stack: contextlib.ExitStack
) -> Callable[[Any], CheckResult]:
    backend = pickle.loads(pickled_backend)
    if isinstance(backend, Backend):
        stack.enter_context(backend)

    def work(shard: Any) -> CheckResult:
        with open_job(graphs[0], backend, shard, options) as job:
            return check_job(job).result

    return work
