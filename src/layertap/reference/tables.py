"""Each format's table of kernels, imported on first use."""

import importlib

from layertap.graph import Layer
from layertap.reference.kernel import Table


def table(format: str) -> Table:
    return importlib.import_module(f"layertap.reference.{format}").table


def knows(layer: Layer) -> bool:
    return table(layer.format).find(layer) is not None


def operators(format: str) -> list[str]:
    return sorted(name for name in table(format).kernels if name[0] != "(")
