"""Telling a classifier's scores from other outputs."""

import math
import re
from typing import Any

from layertap.base.errors import InputError
from layertap.graph import Array, Graph
from layertap.inputs import Samples
from layertap.inputs.labels import read_labels
from layertap.quantization.pairing.pair import Pair

_SOFTMAX = {"SOFTMAX", "LOG_SOFTMAX", "Softmax", "LogSoftmax"}
_CLASS_NAME = re.compile("logit|softmax|prob|class", re.IGNORECASE)
_RESHAPING = {"RESHAPE", "SQUEEZE", "Reshape", "Squeeze", "Flatten"}


def _is_vector(graph: Graph, position: int) -> bool:
    output = graph.outputs[position]
    return bool(output.is_float or output.quantization) and sum(size > 1 for size in output.shape) == 1


def class_scores(pair: Pair, has_labels: bool) -> int | None:
    """The position of the output with one score for each class.

    A softmax, a name or the user's labels must say so: logits look like an embedding, or a row of measurements.
    """
    graph, makers = pair.graph, {tensor: unit for unit in pair.units for tensor in unit.layer.outputs}
    vectors = [position for position in range(len(graph.outputs)) if _is_vector(graph, position)]
    for position in vectors:
        maker = makers.get(graph.outputs[position])
        while maker and maker.data and (maker.converts or maker.operator in _RESHAPING):
            maker = makers.get(maker.data[0])
        if (maker and maker.operator in _SOFTMAX) or _CLASS_NAME.search(graph.outputs[position].name):
            return position
    return vectors[0] if vectors and has_labels else None


def labels_for(graph: Graph, scores: int | None, given: Any, data: Samples, name: str) -> Array | None:
    """`given` is what the user gave as labels, and `name` the model's."""
    if given is None:
        return None
    if scores is None:
        raise InputError(f"{name} has no output with one score for each class. Leave --labels out.")
    return read_labels(given, data, math.prod(graph.outputs[scores].shape))
