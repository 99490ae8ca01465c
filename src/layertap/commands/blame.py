"""`check --source`: is the conversion, the quantization or the runtime to blame?"""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from layertap import models
from layertap.base.errors import InputError, RuntimeFailure
from layertap.base.files import PathLike
from layertap.commands.check.job import load
from layertap.commands.check.options import CheckOptions
from layertap.commands.diff.command import DiffOptions, diff
from layertap.commands.diff.sources import is_model, open_source
from layertap.conversion.interface import ways_in
from layertap.conversion.side import Model, Side
from layertap.graph import Array, Graph
from layertap.inputs import gather, is_empty, with_loader, with_shapes
from layertap.inputs.arrays import real
from layertap.results.check import Blame, CheckResult

#: A conversion's faults show on nearly any input, and each costs several exact runs.
_COMPARED_SAMPLES = 4
_READING = ("samples", "seed", "signature", "shapes", "layout", "mean", "std", "bgr")


@dataclasses.dataclass(frozen=True)
class _Data:
    """One side's inputs, with the options that read them. None is random values, or those that a recording holds."""

    inputs: Any
    options: CheckOptions
    #: Whether they were made from the other side's.
    is_translated: bool = False


def check_with_source(
    model: PathLike | Graph, inputs: Any, options: CheckOptions, check: Callable[[Any, CheckOptions], CheckResult]
) -> CheckResult:
    """`check` judges the runtime."""
    source, graph = options.source, _graph_of(options.source)
    ours, theirs = _for_both(Model(*load(model, options)), graph, with_loader(inputs, options.loader), options)
    keywords = {field.name: getattr(theirs.options, field.name) for field in dataclasses.fields(DiffOptions)}
    if options.samples or not is_empty(theirs.inputs):
        keywords["samples"] = min(options.samples or _COMPARED_SAMPLES, _COMPARED_SAMPLES)
    conversion = diff(source, model, theirs.inputs, **keywords)
    result = check(ours.inputs, ours.options)
    if ours.is_translated:
        result.inputs = {name: f"the source's {given}" for name, given in conversion.paired_inputs.items()}
    result.blame, result.conversion = Blame(conversion.verdict, None, result.verdict), conversion
    if conversion.quantized:
        result.blame.quantization = "incomplete"
        _add_quantization(result, model, source if graph else None, ours)
    return result


def _for_both(converted: Model, graph: Graph | None, inputs: Any, options: CheckOptions) -> tuple[_Data, _Data]:
    """For the model, and for the source, whose `graph` is None if it is recorded. `inputs` may suit either."""
    source, shapes, reading = options.source, options.shapes or {}, options.reading(one_by_one=True)
    options = dataclasses.replace(options, source=None, loader=None)
    inputs = list(itertools.islice(inputs, options.samples)) if isinstance(inputs, Iterator) else inputs
    given, is_dump = _Data(inputs, options), graph is None and isinstance(source, str | os.PathLike)

    def prepared(samples: list[dict[str, Array]] | None) -> _Data:
        return _Data(
            samples, dataclasses.replace(options, shapes=None, layout=None, mean=None, std=None, bgr=False), True
        )

    def from_the_source() -> tuple[_Data, _Data]:
        runs = open_source(source, converted, inputs, reading, shapes, None).runs
        return prepared([_translated(run, converted) for run in runs]), given

    if is_empty(inputs):
        return (given, given) if graph or options.observed else from_the_source()
    if is_dump:
        return given, prepared(None)
    try:
        samples = gather(with_shapes(converted.graph, shapes), inputs, reading) if graph else None
    except InputError as error:
        with contextlib.suppress(InputError):
            return from_the_source()
        raise error
    if graph is None or samples is None:
        return from_the_source()
    named = converted.graph.named_inputs()
    first = (samples.given(number) for number in range(min(len(samples), _COMPARED_SAMPLES)))
    sides = (Side(converted, {named[name]: each for name, each in sample.items()}) for sample in first)
    return given, prepared([_translated(side, Model(str(source), graph)) for side in sides])


def _graph_of(source: Any) -> Graph | None:
    if isinstance(source, str | os.PathLike) and is_model(Path(source)):
        return models.load(source)
    return source if isinstance(source, Graph) else None


def _translated(side: Side, other: Model) -> dict[str, Array]:
    """One side's inputs as real values for the other."""
    matches = ways_in(side, other)[0]
    reals = {match: real(side.values[match.tensor], match.tensor) for match in matches.values()}
    return {name: matches[it].layout.apply(reals[matches[it]]) for name, it in other.graph.named_inputs().items()}


def _add_quantization(result: CheckResult, model: PathLike | Graph, twin: PathLike | Graph | None, data: _Data) -> None:
    from layertap.commands.quant.command import quant

    assert result.blame and result.conversion
    if result.conversion.findings:
        result.notes.append("To measure the quantization, mend the conversion first.")
        return
    try:
        result.quantization = quant(
            model, twin, data.inputs, **{name: getattr(data.options, name) for name in _READING}
        )
    except (InputError, RuntimeFailure) as error:
        result.notes.append(str(error))
        return
    result.blame.quantization = result.quantization.verdict
    if twin:
        # What `diff` left to `quant` has been measured now.
        result.blame.conversion = dataclasses.replace(result.conversion, quantized=False).verdict
