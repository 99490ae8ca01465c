"""`check`: which layers does this backend compute wrongly?"""

from typing import Any

from layertap.backends.base import Backend
from layertap.base.files import PathLike
from layertap.commands.check.job import open_job
from layertap.commands.check.options import CheckOptions
from layertap.commands.check.whole import check_job
from layertap.graph import Graph
from layertap.results.check import CheckResult


def check(
    model: PathLike | Graph, backend: str | Backend | None = None, inputs: Any = None, **options: Any
) -> CheckResult:
    """Run `model` on `backend` with every layer tapped, and judge each layer alone against exact arithmetic.

    `inputs` is an array, a path, a dict of either by input name, or a list of those for several samples; without it,
    the inputs are random. The keywords are the command line's options. Bad usage raises `InputError`; a runtime that
    refuses, crashes or hangs gives a result whose `failure` says so.
    """
    chosen = CheckOptions(**options)
    if chosen.source is None:
        return _check_runtime(model, backend, inputs, chosen)
    from layertap.commands.blame import check_with_source

    return check_with_source(model, inputs, chosen, lambda given, own: _check_runtime(model, backend, given, own))


def _check_runtime(
    model: PathLike | Graph, backend: str | Backend | None, inputs: Any, chosen: CheckOptions
) -> CheckResult:
    if chosen.scheduler or chosen.jobs not in (None, 1):
        from layertap.commands.check.in_shards import check_in_shards

        return check_in_shards(model, backend, inputs, chosen)
    with open_job(model, backend, inputs, chosen) as job:
        return check_job(job).result
