"""Which generators a sweep uses."""

import difflib
import importlib
import importlib.util
from collections.abc import Sequence

from layertap.backends.catalog import entry, require_reader
from layertap.base.errors import InputError
from layertap.commands.sweep.options import SweepOptions
from layertap.generators import like
from layertap.generators.generator import Generator
from layertap.graph import Graph
from layertap.inputs import InputOptions, gather, with_shapes
from layertap.judging.observation import Sample


def example(model: Graph, options: SweepOptions) -> Sample:
    """The inputs that settle the model's shapes and indices."""
    shaped = with_shapes(model, options.shapes or {})
    return next(iter(gather(shaped, options.inputs, InputOptions(1, options.seed))))


def generators(backend: str, options: SweepOptions, model: tuple[Graph, Sample] | None) -> list[Generator]:
    if model:
        require_reader([backend], model[0].format)
        found = list(like.generators(*model))
    else:
        found = [each for format in _formats(backend, options) for each in _of_format(format)]
        if backend not in ("onnxruntime", "reference") or "providers" in (options.backend_options or {}):
            # Their layout is that of ONNX Runtime's CPU kernels, and no definition says what they mean elsewhere.
            found = [each for each in found if ".nchwc." not in each.operator]
    names = options.operators.split(",") if isinstance(options.operators, str) else options.operators
    return _chosen(found, [name.strip() for name in names if name.strip()], backend) if names else found


def _formats(backend: str, options: SweepOptions) -> Sequence[str]:
    if options.format:
        require_reader([backend], options.format)
        return [options.format]
    formats = entry(backend).formats
    return [each for each in formats if each != "onnx" or len(formats) == 1 or importlib.util.find_spec("onnx")]


def _of_format(format: str) -> list[Generator]:
    if format == "onnx" and not importlib.util.find_spec("onnx"):
        raise InputError('Making ONNX models needs onnx. To get it: pip install ".[onnx]" in the clone.')
    return list(importlib.import_module(f"layertap.generators.{format}").generators())


def _spellings(generator: Generator) -> set[str]:
    """An operator goes by its name with or without its domain, and a pattern by those of its operators."""
    names = generator.operator.split(" + ")
    return {*names, *(name.rpartition(".")[2].removeprefix("CUSTOM:") for name in names)}


def _chosen(found: list[Generator], names: list[str], backend: str) -> list[Generator]:
    known = sorted({name for generator in found for name in _spellings(generator)})
    wanted = set()
    for name in names:
        # ADD and Add are different formats' operators, so capitals count where they tell the two apart.
        matches = [name] if name in known else [each for each in known if each.lower() == name.lower()]
        if not matches:
            close = difflib.get_close_matches(name.lower(), by_lower := {each.lower(): each for each in known}, 1)
            way_out = (
                f"Did you mean {by_lower[close[0]]}?"
                if close
                else f"Choose among those such as {', '.join(known[:3])}."
            )
            raise InputError(f"This sweep of {backend} has no operator {name!r}. {way_out}")
        wanted.update(matches)
    return [generator for generator in found if wanted & _spellings(generator)]
