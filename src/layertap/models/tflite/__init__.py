"""TFLite flatbuffers, and Circle, which is Samsung ONE's variant of them."""

from layertap.models.tflite import circle, writer
from layertap.models.tflite.reader import read
from layertap.models.tflite.writer import runnable, write

IDENTIFIERS = (writer.IDENTIFIER, circle.IDENTIFIER)

__all__ = ["IDENTIFIERS", "read", "runnable", "write"]
