"""A dump of a model that was compiled for Ethos-U, judged against the model from before."""

import re
from collections.abc import Mapping
from pathlib import Path

from layertap import models
from layertap.base import textfiles
from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.base.model_formats import format_of_content
from layertap.dumps.names import read_map
from layertap.graph import ETHOS_U, Graph


def refuse_compiled(graph: Graph, label: str) -> None:
    if any(layer.operator == ETHOS_U for layer in graph.operations):
        raise InputError(
            f"{label} is compiled for Ethos-U, so its layers are no longer in it. Judge the dump against the model "
            f"from before compiling: layertap check ORIGINAL --observed DUMP --map {label}"
        )


def read_names(path: PathLike, graph: Graph) -> Mapping[str, str | None]:
    """The pairs of a map file. Or, from the TFLite model that really ran, those of its tensors' numbers and places."""
    if format_of_content(textfiles.first_bytes(Path(path)), "") != "tflite":
        return read_map(Path(path))
    ran, known = models.load(path), {tensor.name for tensor in graph.producers()}

    def original(name: str) -> str | None:
        # Vela marks the copies that it makes between the CPU and the NPU.
        return next((each for each in (name, re.sub("(_cpu|_npu)+$", "", name)) if each in known), None)

    if not all(original(tensor.name) for tensor in ran.outputs):
        raise InputError(f"{path} has outputs that the model lacks. Give the model that it was compiled from.")
    lists = {"tensor": ran.origin.tensors[0], "input": ran.inputs, "output": ran.outputs}
    return {
        f"{kind}{separator}{number}": original(tensor.name)
        for kind, tensors in lists.items()
        for number, tensor in enumerate(tensors)
        for separator in " _"
    }
