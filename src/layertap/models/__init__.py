"""Model files to graphs and back."""

import contextlib
import importlib
import itertools
from pathlib import Path
from typing import Any

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.base.files import PathLike, atomic_write
from layertap.base.mapped import content_of
from layertap.base.model_formats import format_of_content
from layertap.graph import Graph
from layertap.models import foreign
from layertap.models.needs import NO_NEEDS, Needs
from layertap.models.streaming import write_parts


def load(path: PathLike, signature: str | None = None) -> Graph:
    """The graph of a model file or an nnpackage: that of `signature`, or else the first."""
    path = Path(path)
    content = None if path.is_dir() else _mapped(path)
    if content:
        foreign.refuse_other_models(content[:32], path)
    if content is None or content[:4] == b"PK\x03\x04":
        from layertap.models import package

        def member(name: Path, held: bytes | None) -> Graph:
            return _read(_mapped(name) if held is None else held, name, signature, on_disk=held is None)

        return package.read(path, member)
    return _read(content, path, signature, on_disk=True)


def _format(name: str, context: str = "") -> Any:
    try:
        return importlib.import_module(f"layertap.models.{name}")
    except ModuleNotFoundError as error:
        if name != "onnx":
            raise
        raise InputError(
            f'{context}Reading it needs {error.name}. To get it: pip install ".[onnx]" in the clone.'
        ) from None


def _mapped(path: Path) -> Any:
    try:
        return content_of(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read {path}: {getattr(error, 'strerror', error)}. Give a model file's path.") from None


def _read(content: Any, path: Path, signature: str | None, on_disk: bool) -> Graph:
    if not len(content):
        raise InputError(f"{path} is empty; expected a model. Copy or export it again.")
    found = format_of_content(content[:8], path)
    if found == "tflite":
        return _within_limits(_format(found).read(content, path, signature, on_disk), path)
    if found == "onnx" and not foreign.is_no_model(content[:32]):
        if signature is not None:
            raise InputError(f"{path} has no signature {signature!r}: ONNX models have none. Leave it out.")
        return _within_limits(_format(found, f"{path} is an ONNX model. ").read(content, path), path)
    raise foreign.not_a_model(content[:32], path)


def _within_limits(graph: Graph, path: Path) -> Graph:
    for tensor in (tensor for part in (graph, *graph.bodies()) for tensor in part.tensors()):
        if (tensor.constant is None or len(tensor.shape) > limits.AXES) and (reason := limits.too_large(tensor.shape)):
            raise InputError(f"{path}: tensor {tensor.name!r} {reason}. Export the model for a smaller input.")
    return graph


def save(graph: Graph, path: PathLike) -> None:
    """Write a graph as a model file, with everything else that its own file held. `.circle` makes a Circle file."""
    if graph.format == "tflite":
        parts = _format("tflite").write(graph, as_circle=Path(path).suffix.lower() == ".circle")
        with atomic_write(path) as stream:
            write_parts(stream, parts)
        return
    # Under a name of its own, so that no earlier model loses its weights.
    names = (Path(f"{path}.{n}.data" if n > 1 else f"{path}.data") for n in itertools.count(1))
    content, weights = _format("onnx").write(graph, (data := next(name for name in names if not name.exists())).name)
    with atomic_write(path) as stream, atomic_write(data) if weights else contextlib.nullcontext(stream) as beside:
        stream.write(content)
        write_parts(beside, weights)


def runnable(graph: Graph, needs: Needs = NO_NEEDS, folder: Path | None = None) -> Path | bytes:
    """A model whose first subgraph is `graph`: the user's own file if the graph is still that.

    A large one is written into `folder`, if there is one. For a runtime that maps ONNX's weights, so is a smaller one.
    """
    module = _format(graph.format)
    if graph.format == "tflite":
        return module.runnable(graph, needs.circle, folder)
    return module.runnable(graph, folder, needs)


def as_bytes(graph: Graph, needs: Needs = NO_NEEDS) -> bytes:
    """The runnable model as the bytes of one file, with its weights inside."""
    model = runnable(graph, needs)
    if isinstance(model, bytes):
        return model
    # An ONNX file may keep its weights in others.
    return _format("onnx").write(graph, needs=needs)[0] if graph.format == "onnx" else model.read_bytes()
