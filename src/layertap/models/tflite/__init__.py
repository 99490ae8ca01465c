"""TFLite flatbuffers."""

from layertap.models.tflite.reader import read
from layertap.models.tflite.writer import IDENTIFIER, runnable, write

__all__ = ["IDENTIFIER", "read", "runnable", "write"]
