"""`check`: which layers does this backend compute wrongly?"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from layertap import models
from layertap.analysis.inspection import Inspection
from layertap.analysis.measure import Tolerance
from layertap.analysis.probe import Subject
from layertap.analysis.results import CheckResult
from layertap.backends.base import Backend
from layertap.backends.catalog import DEFAULT_TIMEOUT, entry
from layertap.dialects import is_stateful
from layertap.errors import InputError
from layertap.files import PathLike
from layertap.graph import Graph
from layertap.inputs import InputOptions, gather, with_shapes
from layertap.runtime.options import OptimizerOptions
from layertap.runtime.runtime import Runtime


def check(
    model: PathLike | Graph,
    backend: str | Backend | None = None,
    inputs: Any = None,
    *,
    samples: int | None = None,
    seed: int = 0,
    stateful: bool = False,
    signature: str | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    layout: str | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    fp16: bool = False,
    bf16: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    steps: float | None = None,
    backend_options: Mapping[str, Any] | None = None,
    python: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> CheckResult:
    """Run `model` on `backend` with every layer tapped, and judge each layer alone against exact arithmetic.

    `inputs` is an array, a path, a dict of either by input name, or a list of those for several samples; without it,
    the inputs are random. The keywords are the command line's options. Bad usage raises `InputError`; a runtime that
    refuses, crashes or hangs gives a result whose `failure` says so.
    """
    name = backend.name if isinstance(backend, Backend) else entry(backend or "xnnpack").name
    if name == "reference":
        raise InputError(
            "The reference is the judge, so checking it can't fail. Choose a real backend, such as xnnpack."
        )
    tolerance = Tolerance(atol, rtol, steps)
    with Runtime(python=python, timeout=timeout) as runtime:
        if isinstance(backend, Backend):
            runtime.adopt(backend)
        suspect = runtime.backend(name)
        graph = model if isinstance(model, Graph) else models.load(model, signature)
        one_by_one = samples is not None or stateful or not entry(name).resizes
        reading = InputOptions(samples, seed, layout, mean, std, bgr, one_by_one)
        data = gather(with_shapes(graph, shapes or {}), inputs, reading)
        result = CheckResult(graph.name if isinstance(model, Graph) else os.fspath(model), name, inputs=data.describe())
        numbers = {each: each.index if each.origin else i for i, each in enumerate((graph, *graph.bodies()))}
        subject = Subject(
            runtime,
            name,
            OptimizerOptions(
                reduce_fp32_to_fp16=fp16, reduce_fp32_to_bf16=bf16, model_options={name: backend_options or {}}
            ),
        )
        Inspection(subject, tolerance, result, numbers, stateful).run(graph, data)
        if result.failure is None or result.failure.kind == "refused":
            result.runtime = suspect.version()
    result.layers.sort(key=lambda layer: (layer.subgraph != graph.index, layer.subgraph))
    result.notes += _notes(graph, result, stateful)
    return result


def _notes(graph: Graph, result: CheckResult, stateful: bool) -> list[str]:
    notes = []
    if graph.other_entries:
        notes.append(f"Other signatures were not checked: {', '.join(graph.other_entries)}. Use --signature.")
    if any(map(is_stateful, graph.operations)) and not (stateful and result.samples > 1) and not result.failure:
        notes.append("The model has state. To check that it is carried over, give several samples and --stateful.")
    return notes
