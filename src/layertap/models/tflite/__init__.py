"""TFLite flatbuffers, and Circle, which is Samsung ONE's variant of them."""

from layertap.models.tflite.reader import read
from layertap.models.tflite.writer import runnable, write

__all__ = ["read", "runnable", "write"]
