"""The source's runs: of a model, from a dump, or of a PyTorch module."""

import itertools
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from layertap import models
from layertap.base.errors import InputError
from layertap.base.model_formats import format_of_content
from layertap.conversion.side import Model, Side
from layertap.dialects import dialect
from layertap.graph import Graph
from layertap.inputs import InputOptions, gather, is_empty, with_shapes

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Source:
    #: One for each sample, made when it is asked for. That of a model has only its inputs, until it is run.
    runs: Iterator[Side]
    #: How each input is fed. Empty if a recording holds them.
    inputs: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def open_source(
    source: Any, converted: Model, inputs: Any, reading: InputOptions, shapes: Shapes, signature: str | None
) -> Source:
    if isinstance(source, Graph):
        return _of_model(source.name, source, converted, inputs, reading, shapes)
    if hasattr(source, "named_modules"):
        return _of_module(source, converted, inputs, reading, shapes)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"The source is a {type(source).__name__}. Give a path, a Graph or a PyTorch module.")
    if is_model(Path(source)):
        return _of_model(os.fspath(source), models.load(source, signature), converted, inputs, reading, shapes)
    return _of_dump(os.fspath(source), converted, inputs, reading)


def is_model(path: Path) -> bool:
    """As against a dump. Whoever loads a model has the message for a file that is neither."""
    if path.is_dir():
        return (path / "metadata/MANIFEST").exists()
    if zipfile.is_zipfile(path):
        return path.suffix.lower() != ".npz"
    try:
        with open(path, "rb") as stream:
            head = stream.read(8)
    except OSError:
        return True
    return format_of_content(head, path) is not None or path.suffix.lower() not in (".npz", ".npy", ".json", ".log")


def _of_model(label: str, graph: Graph, converted: Model, inputs: Any, reading: InputOptions, shapes: Shapes) -> Source:
    model = Model(label, dialect(graph).grouped(graph), converted.stand_in)
    settled = shapes if shapes or not is_empty(inputs) else _shapes_from(converted.graph, graph)
    samples = gather(with_shapes(graph, settled), inputs, reading)
    named = model.graph.named_inputs()
    runs = (Side(model, {named[name]: values for name, values in sample.items()}) for sample in samples)
    return Source(runs, samples.describe())


def _shapes_from(converted: Graph, source: Graph) -> Shapes:
    """Converters often fix the axes that the source leaves open."""
    found = {}
    for (name, tensor), other in zip(source.named_inputs().items(), converted.inputs, strict=False):
        shape = other.shape
        options = [shape, (*shape[:1], *shape[-1:], *shape[1:-1]), (*shape[:1], *shape[2:], *shape[1:2])]
        if converted.format != source.format and len(shape) == 4:
            options.insert(0, options[1 if source.format == "onnx" else 2])
        fitting = [each for each in options if len(each) == len(shape) and tensor.fits(each)]
        if tensor.dynamic_axes and not other.dynamic_axes and fitting:
            found[name] = fitting[0]
    return found


def _of_dump(label: str, converted: Model, inputs: Any, reading: InputOptions) -> Source:
    from layertap.conversion.recorded import recorded_side
    from layertap.dumps.reader import open_dump

    samples = None if is_empty(inputs) else gather(converted.graph, inputs, reading)
    inferences = itertools.islice(open_dump(label), reading.samples)
    first = next(inferences, [])
    if samples and any(item.side == "input" or item.name.endswith(":in") for item in first):
        raise InputError(f"{label} holds the inputs that it was recorded on. Leave out -i.")
    fed = itertools.cycle(samples or [{}])
    runs = (recorded_side(label, each, converted.graph, next(fed)) for each in itertools.chain([first], inferences))
    return Source(runs, samples.describe() if samples else {}, _training(first))


def _of_module(module: Any, converted: Model, inputs: Any, reading: InputOptions, shapes: Shapes) -> Source:
    from layertap.conversion.pytorch import recorded_items
    from layertap.conversion.recorded import recorded_side

    calls, described = [inputs], {}
    if is_empty(inputs) or isinstance(inputs, str | os.PathLike):
        samples = gather(with_shapes(converted.graph, shapes), inputs, reading)
        calls, described = [dict(sample) for sample in samples], samples.describe()
        for call in calls if converted.graph.format == "tflite" else ():
            call |= {name: np.moveaxis(values, -1, 1) for name, values in call.items() if values.ndim == 4}
    label, first = type(module).__name__, recorded_items(module, calls[0])
    recordings = itertools.chain([first], (recorded_items(module, call) for call in calls[1:]))
    return Source((recorded_side(label, each, converted.graph, {}) for each in recordings), described, _training(first))


def _training(items: Sequence[Any]) -> list[str]:
    names = list(dict.fromkeys(str(item.facts["training"]) for item in items if "training" in item.facts))
    if not names:
        return []
    listed = ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)
    return [f"The source was in training mode ({listed}), and exporters assume that it is not. Call .eval() first."]
