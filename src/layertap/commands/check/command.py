"""`check`: which layers does this backend compute wrongly?"""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layertap import models
from layertap.backends.base import Backend
from layertap.backends.catalog import entry, require_reader
from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.base.model_formats import DEFAULT_BACKENDS, default_backend
from layertap.commands.check.inspection import Inspection
from layertap.commands.options import SharedOptions
from layertap.commands.outline import outline, subgraph_numbers
from layertap.dialects import is_stateful
from layertap.graph import Graph
from layertap.inputs import InputOptions, Samples, gather, is_empty, with_loader, with_shapes
from layertap.judging.measure import Tolerance
from layertap.probing.probe import Subject
from layertap.results.check import CheckResult
from layertap.runtime.options import OptimizerOptions
from layertap.runtime.runtime import Runtime

if TYPE_CHECKING:
    from layertap.dumps.matching import Matched

#: What stands for the backend when a dump is judged.
_RECORDING = "observed"


@dataclass(frozen=True, kw_only=True)
class CheckOptions(SharedOptions):
    """The keywords of `check`. Each is the command line's option of that name."""

    observed: PathLike | None = None
    map: PathLike | Mapping[str, str | None] | None = None
    layers: str | Sequence[str | int] | None = None
    max_memory: int | None = None
    stateful: bool = False
    fp16: bool = False
    bf16: bool = False
    atol: float | None = None
    rtol: float | None = None
    steps: float | None = None

    def reading(self, one_by_one: bool) -> InputOptions:
        split = one_by_one or self.samples is not None or self.stateful
        return self.input_options(split)


def check(
    model: PathLike | Graph, backend: str | Backend | None = None, inputs: Any = None, **options: Any
) -> CheckResult:
    """Run `model` on `backend` with every layer tapped, and judge each layer alone against exact arithmetic.

    `inputs` is an array, a path, a dict of either by input name, or a list of those for several samples; without it,
    the inputs are random. The keywords are the command line's options. Bad usage raises `InputError`; a runtime that
    refuses, crashes or hangs gives a result whose `failure` says so.
    """
    chosen = CheckOptions(**options)
    if chosen.scheduler or chosen.jobs not in (None, 1):
        from layertap.commands.check.in_shards import sharded_check

        return sharded_check(model, _backend_name(model, backend, chosen), inputs, chosen)
    with inspected(model, backend, inputs, chosen) as inspection:
        return inspection.result


@contextlib.contextmanager
def inspected(
    model: PathLike | Graph, backend: str | Backend | None, inputs: Any, options: CheckOptions
) -> Iterator[Inspection]:
    """A finished check, whose runtime is still there for more questions."""
    name = _backend_name(model, backend, options)
    tolerance, inputs = Tolerance(options.atol, options.rtol, options.steps), with_loader(inputs, options.loader)
    with Runtime(python=options.python, timeout=options.timeout) as runtime:
        if isinstance(backend, Backend):
            runtime.adopt(backend)
        suspect = None if name == _RECORDING else runtime.backend(name)
        graph = model if isinstance(model, Graph) else models.load(model, options.signature)
        shaped = with_shapes(graph, options.shapes or {})
        result = CheckResult(graph.name if isinstance(model, Graph) else os.fspath(model), name)
        numbers = subgraph_numbers(graph)
        result._outline = outline(numbers)
        settings = OptimizerOptions(
            reduce_fp32_to_fp16=options.fp16,
            reduce_fp32_to_bf16=options.bf16,
            model_options={name: options.backend_options or {}} if suspect else {},
        )
        settings.validate()
        inspection = Inspection(
            Subject(runtime, name, settings), tolerance, result, numbers, options.stateful, options.details
        )
        if suspect:
            require_reader([name], graph.format)
            data = gather(shaped, inputs, options.reading(not entry(name).resizes))
            result.inputs = data.describe()
            if options.layers or options.max_memory is not None:
                from layertap.commands.check.in_parts import check_in_parts

                check_in_parts(inspection, graph, data, options.layers, options.max_memory)
            else:
                inspection.run(graph, data)
            if result.failure is None or result.failure.kind == "refused":
                result.runtime = suspect.version()
        else:
            given = None if is_empty(inputs) else gather(shaped, inputs, options.reading(True))
            result.inputs = given.describe() if given else dict.fromkeys(graph.named_inputs(), "the dump")
            inspection.run_recorded(graph, _matched(graph, given, options), options.samples)
        result.layers.sort(key=lambda layer: (layer.subgraph != graph.index, layer.subgraph, layer.index))
        result.notes += _notes(graph, result, options.stateful)
        yield inspection


def _backend_name(model: PathLike | Graph, backend: str | Backend | None, options: CheckOptions) -> str:
    if options.observed is not None:
        if backend is not None:
            raise InputError("Give a backend to run, or a dump with --observed, not both.")
        if options.layers or options.max_memory is not None:
            raise InputError(
                "--layers and --max-memory choose what to run, and a dump is judged whole. Leave them out."
            )
        return _RECORDING
    if options.map is not None:
        raise InputError("--map pairs a dump's names with the model's. Add --observed DUMP, or drop it.")
    default = DEFAULT_BACKENDS[model.format] if isinstance(model, Graph) else default_backend(model)
    name = backend.name if isinstance(backend, Backend) else entry(backend or default).name
    if name == "reference":
        raise InputError(
            "The reference is the judge, so checking it can't fail. Choose a real backend, such as xnnpack."
        )
    if name == "command" and options.stateful:
        raise InputError("Each call of a command starts afresh. Record the samples in one run, and use --observed.")
    return name


def _matched(graph: Graph, given: Samples | None, options: CheckOptions) -> "Matched":
    from layertap.dumps.matching import Matched
    from layertap.dumps.names import read_map

    mapping = options.map if options.map is None or isinstance(options.map, Mapping) else read_map(Path(options.map))
    return Matched(graph, options.observed or "", mapping, given)


def _notes(graph: Graph, result: CheckResult, stateful: bool) -> list[str]:
    notes = []
    if graph.other_entries:
        notes.append(f"Other signatures were not checked: {', '.join(graph.other_entries)}. Use --signature.")
    if any(map(is_stateful, graph.operations)) and not (stateful and result.samples > 1) and not result.failure:
        notes.append("The model has state. To check that it is carried over, give several samples and --stateful.")
    if result.observed and len(result.findings) > max(2, 0.8 * result.observed.matched):
        notes.append("Nearly everything is wrong: is this the dump of another model, or of other weights?")
    return notes
