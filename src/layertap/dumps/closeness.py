"""How near a dump is to an exact run, for choosing between ways to read it. It judges nothing."""

from collections.abc import Collection, Mapping

import numpy as np

from layertap.graph import Array, Graph, Tensor, cut, with_ancestors
from layertap.reference.examples import example_values

Values = Mapping[Tensor, Array]


def exact_values(graph: Graph, inputs: Values, only: Collection[Tensor] = ()) -> dict[Tensor, Array]:
    """Of the whole graph, or as far as `only` these tensors. Empty if an input is missing."""
    if not inputs.keys() >= set(graph.inputs):
        return {}
    if only:
        producers = graph.producers()
        graph = cut(graph, with_ancestors({producers[each] for each in only}, producers, inputs.__contains__), [*only])
    return example_values(graph, fill=False, inputs={tensor: inputs[tensor] for tensor in graph.inputs})


def gap(values: Values, exact: Values, graph: Graph) -> float:
    """How far computed tensors are from an exact run on average: 0 for equal, and 1 for unrelated."""
    gaps = []
    for tensor in values.keys() & exact.keys() - set(graph.inputs):
        if values[tensor].shape == np.shape(exact[tensor]) and values[tensor].size:
            seen, right = _first_values(values[tensor]), _first_values(exact[tensor])
            spread = np.abs(right - right.mean()).mean() or 1
            gaps.append(min(1.0, float(np.abs(seen - right).mean() / spread)))
    return float(np.mean(gaps)) if gaps else 1.0


def _first_values(values: Array) -> Array:
    return np.nan_to_num(np.real(values.flat[: 2**16]).astype(float), posinf=0, neginf=0)
