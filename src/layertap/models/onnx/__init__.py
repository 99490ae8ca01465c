"""ONNX models. Nothing imports this package until it meets one."""

from layertap.models.onnx.reader import read
from layertap.models.onnx.writer import runnable, write

__all__ = ["read", "runnable", "write"]
