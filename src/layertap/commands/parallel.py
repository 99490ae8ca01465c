"""Running shards of samples in other processes: local ones, or a Dask cluster's."""

import contextlib
import functools
import pickle
import signal
import tempfile
import threading
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from layertap import models
from layertap.base.errors import InputError, RuntimeFailure
from layertap.graph import Graph

_local = threading.local()
#: Given the graphs, and a stack that ends with the job, it makes the function that works on a shard.
Opener = Callable[[list[Graph], contextlib.ExitStack], Callable[[Any], Any]]


@dataclass(frozen=True)
class Job:
    """All that another process needs. It carries the models, so a cluster needs no shared disk."""

    opener: Opener
    files: list[tuple[str, bytes]]
    signature: str | None
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


def validate(jobs: int | None, scheduler: str | None) -> None:
    if jobs is not None and (jobs < 1 or scheduler):
        raise InputError("--jobs takes 1 or more, and doesn't go with --scheduler. Give one of the two.")


def pickled(value: object, what: str) -> bytes:
    """For `pickle.loads` in another process. Functions and classes that can't be imported there go by value."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"{what} can't be sent to other processes: {error}. Give its name, or leave --jobs and --scheduler out."
        ) from None


def packed(opener: Opener, graphs: Iterable[Graph], signature: str | None) -> Job:
    files = []
    with tempfile.TemporaryDirectory() as folder:
        for number, graph in enumerate(graphs):
            models.save(graph, path := Path(folder, f"{number}.{graph.format}"))
            # External weights come before the model that names them.
            written = sorted(Path(folder).glob(f"{path.name}*"), reverse=True)
            files += [(file.name, file.read_bytes()) for file in written]
    return Job(opener, files, signature)


def _work(job: Job, shard: Any) -> Any:
    if getattr(_local, "key", None) != job.key:
        getattr(_local, "stack", contextlib.ExitStack()).close()
        _local.key, _local.stack = None, contextlib.ExitStack()
        folder, graphs = _local.stack.enter_context(tempfile.TemporaryDirectory()), []
        for name, content in job.files:
            Path(folder, name).write_bytes(content)
            if not name.endswith(".data"):
                graphs.append(models.load(Path(folder, name), job.signature))
        _local.work, _local.key = job.opener(graphs, _local.stack), job.key
    return _local.work(shard)


def _start(job: Job, folder: str) -> None:
    # The parent removes that folder, however this process ends.
    tempfile.tempdir = folder
    # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _local.job = job


def _work_locally(shard: Any) -> Any:
    return _work(_local.job, shard)


def _in_order(submit: Callable[[Any], Any], shards: Iterable[Any], ahead: int, lost: Any) -> Iterator[Any]:
    """Only `ahead` shards are under way, so memory stays flat, and totals add up as they do in one process."""
    pending: deque[Any] = deque()
    try:
        for shard in shards:
            pending.append(submit(shard))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except lost as error:
        raise RuntimeFailure(
            "A worker", "crashed", f"{type(error).__name__}. Check its memory, or use --jobs 1."
        ) from None


def on_processes(job: Job, count: int, shards: Iterable[Any]) -> Iterator[Any]:
    import loky

    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with tempfile.TemporaryDirectory(prefix="layertap-") as folder:
        pool = loky.ProcessPoolExecutor(count, initializer=_start, initargs=(job, folder), env=one_thread)
        try:
            yield from _in_order(
                functools.partial(pool.submit, _work_locally), shards, 2 * count, loky.BrokenProcessPool
            )
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise
        pool.shutdown()


def on_cluster(job: Job, address: str, shards: Iterable[Any]) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask. Install it with: pip install 'layertap[cluster]'") from None
    content = pickled(job, "The job")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
        client.wait_for_workers(1, timeout=60)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler with a worker answers at {address}: {error}. Start both first.") from None
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # As a task and not as scattered data, it outlives the worker that holds it.
        shared = client.submit(pickle.loads, content, key=f"layertap-{job.key}")
        ahead = 2 * sum(client.nthreads().values()) + 2
        submit = functools.partial(client.submit, _work, shared, pure=False)
        yield from _in_order(submit, shards, ahead, (distributed.KilledWorker, distributed.CancelledError))
