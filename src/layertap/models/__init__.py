"""Model files to graphs and back."""

import mmap
from pathlib import Path
from typing import Any

from layertap.errors import InputError
from layertap.files import PathLike, atomic_write
from layertap.graph import Graph
from layertap.models import tflite

_FOREIGN = {
    b"\x1f\x8b": "a gzip archive",
    b"\x89HDF": "an HDF5 file, such as a Keras model",
    b"\x93NUMPY": "a NumPy array",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x89PNG": "a PNG image",
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
    b"\x08": "a protocol buffer, such as an ONNX model",
    b"<": "HTML or XML text",
}


def load(path: PathLike, signature: str | None = None) -> Graph:
    """The graph of a model file or an nnpackage: that of `signature`, or else the first."""
    path = Path(path)
    content = None if path.is_dir() else _mapped(path)
    if content is None or content[:4] == b"PK\x03\x04":
        from layertap.models import package

        def member(name: Path, held: bytes | None) -> Graph:
            return _read(_mapped(name) if held is None else held, name, signature, on_disk=held is None)

        return package.read(path, member)
    return _read(content, path, signature, on_disk=True)


def _mapped(path: Path) -> Any:
    try:
        with open(path, "rb") as stream:
            return stream.read(1) and mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read {path}: {getattr(error, 'strerror', error)}. Give a model file's path.") from None


def _read(content: Any, path: Path, signature: str | None, on_disk: bool) -> Graph:
    if not len(content):
        raise InputError(f"{path} is empty; expected a model. Copy or export it again.")
    if content[4:8] in tflite.IDENTIFIERS:
        return tflite.read(content, path, signature, on_disk)
    head = content[:32]
    found = next((kind for magic, kind in _FOREIGN.items() if head.startswith(magic)), f"the bytes {head[:8]!r}")
    raise InputError(
        f"{path} is not a model that layertap reads: found {found}, expected 'TFL3' (TFLite) or 'CIR0' (Circle) at "
        "byte 4. Give a .tflite or .circle file, or an nnpackage."
    )


def save(graph: Graph, path: PathLike) -> None:
    """Write a graph as a model file, with everything else that its own file held. `.circle` makes a Circle file."""
    content = tflite.write(graph, as_circle=Path(path).suffix.lower() == ".circle")
    with atomic_write(path) as stream:
        stream.write(content)


def runnable(graph: Graph, for_one: bool = False) -> Path | bytes:
    """A model whose first subgraph is `graph`: the user's own file if the graph is still that."""
    return tflite.runnable(graph, for_one)
