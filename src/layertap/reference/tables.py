"""Each format's table of kernels, imported on first use."""

import importlib

from layertap.graph import Layer
from layertap.reference.kernel import Table


def table(format: str) -> Table:
    return importlib.import_module(f"layertap.reference.{format}").table


def knows(layer: Layer) -> bool:
    return layer.operator in table(layer.format).kernels


def operators(format: str) -> list[str]:
    return sorted(table(format).kernels)
