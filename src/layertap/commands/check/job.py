"""What a check works on: the model, its samples, the suspect and the rules."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from layertap import models
from layertap.backends.base import Backend
from layertap.backends.catalog import entry, require_reader
from layertap.base.files import PathLike
from layertap.base.mapped import unchanged
from layertap.commands.check.options import RECORDING, CheckOptions, backend_name
from layertap.commands.outline import outline, subgraph_numbers
from layertap.graph import Graph
from layertap.inputs import Samples, gather, is_empty, with_loader, with_shapes
from layertap.judging.judge import Rules
from layertap.judging.maps import cells_for
from layertap.judging.measure import Tolerance
from layertap.probing.probe import Suspect
from layertap.results.drawing import Block
from layertap.runtime.optimize import with_package_settings
from layertap.runtime.options import OptimizerOptions
from layertap.runtime.runtime import Runtime


@dataclass(frozen=True)
class Job:
    #: What the result calls the model.
    label: str
    graph: Graph
    #: The subgraph index of the graph and of each of its bodies.
    numbers: dict[Graph, int]
    outline: list[Block]
    #: None for a dump that is to hold its own inputs.
    samples: Samples | None
    suspect: Suspect
    rules: Rules
    options: CheckOptions


@contextlib.contextmanager
def open_job(
    model: PathLike | Graph, backend: str | Backend | None, inputs: Any, options: CheckOptions
) -> Iterator[Job]:
    """The suspect's runtime lasts as long as the `with` block."""
    name = backend_name(model, backend, options)
    tolerance = Tolerance(options.atol, options.rtol, options.steps)
    settings = OptimizerOptions(
        reduce_fp32_to_fp16=options.fp16,
        reduce_fp32_to_bf16=options.bf16,
        model_options={} if name == RECORDING else {name: options.backend_options or {}},
    )
    settings.validate()
    with unchanged(model), Runtime(python=options.python, timeout=options.timeout, remote=options.remote) as runtime:
        if isinstance(backend, Backend):
            runtime.adopt(backend)
        if name != RECORDING:
            # Its worker starts while the model is read.
            runtime.backend(name)
        label, graph = load(model, options)
        if name != RECORDING:
            settings = with_package_settings(settings, graph, [name])
        numbers = subgraph_numbers(graph)
        blocks = outline(numbers)
        cells = cells_for(len(blocks)) if options.details else 0
        rules = Rules(tolerance, settings.precision, options.stateful, cells, options.strict)
        if options.progress:
            rules = replace(rules, progress=options.progress)
        samples = gather_samples(graph, name, inputs, options)
        yield Job(label, graph, numbers, blocks, samples, Suspect(runtime, name, settings), rules, options)


def load(model: PathLike | Graph, options: CheckOptions) -> tuple[str, Graph]:
    """What to call the model, and its graph."""
    if isinstance(model, Graph):
        return model.name, model
    return os.fspath(model), models.load(model, options.signature)


def gather_samples(graph: Graph, backend: str, inputs: Any, options: CheckOptions) -> Samples | None:
    shaped, inputs = with_shapes(graph, options.shapes or {}), with_loader(inputs, options.loader)
    if backend == RECORDING:
        return None if is_empty(inputs) else gather(shaped, inputs, options.reading(one_by_one=True))
    require_reader([backend], graph.format)
    return gather(shaped, inputs, options.reading(one_by_one=not entry(backend).resizes))
