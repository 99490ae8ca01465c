"""Model files to graphs and back."""

import mmap
from pathlib import Path

from layertap.errors import InputError
from layertap.files import PathLike, atomic_write
from layertap.graph import Graph
from layertap.models import tflite

_FOREIGN = {
    b"PK\x03\x04": "a zip archive",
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
    """The graph of a model file: that of `signature`, or else the first."""
    path = Path(path)
    try:
        with open(path, "rb") as stream:
            if not stream.read(1):
                raise InputError(f"{path} is empty; expected a TFLite model. Copy or export it again.")
            content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read {path}: {getattr(error, 'strerror', error)}. Give a model file's path.") from None
    if content[4:8] == tflite.IDENTIFIER:
        return tflite.read(content, path, signature)
    head = content[:32]
    found = next((kind for magic, kind in _FOREIGN.items() if head.startswith(magic)), f"the bytes {head[:8]!r}")
    raise InputError(f"{path} is not a TFLite model: found {found}, expected 'TFL3' at byte 4. Give a .tflite file.")


def save(graph: Graph, path: PathLike) -> None:
    """Write a graph as a model file, with everything else that its own file held."""
    content = tflite.write(graph)
    with atomic_write(path) as stream:
        stream.write(content)


def runnable(graph: Graph) -> Path | bytes:
    """A model whose first subgraph is `graph`: the user's own file if the graph is still that."""
    return tflite.runnable(graph)
