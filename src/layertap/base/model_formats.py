"""Telling a model's format from its first bytes, before anything heavy is imported."""

import os

from layertap.base.files import PathLike

DEFAULT_BACKENDS = {"tflite": "xnnpack", "onnx": "onnxruntime"}


def format_of_content(head: bytes, path: PathLike) -> str | None:
    if head[4:8] in (b"TFL3", b"CIR0"):
        return "tflite"
    # An ONNX file has no magic number, but starts with its first field, the IR version.
    starts_as_onnx = len(head) > 1 and head[0] == 0x08 and 0 < head[1] < 32
    return "onnx" if starts_as_onnx or os.fspath(path).lower().endswith(".onnx") else None


def default_backend(path: PathLike) -> str:
    """A file that can't be read gets its message from whoever loads it."""
    try:
        with open(path, "rb") as stream:
            return DEFAULT_BACKENDS[format_of_content(stream.read(8), path) or "tflite"]
    except OSError:
        return DEFAULT_BACKENDS["tflite"]
