"""Drift: the distance of each observed tensor from an exact run of the whole model."""

from collections.abc import Mapping

from layertap.analysis.judge import Values
from layertap.analysis.measure import distance
from layertap.analysis.record import Record
from layertap.graph import Graph, Layer
from layertap.reference import Evaluator, Unsupported


class Drift:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._evaluator = graph, Evaluator()

    def reset(self) -> None:
        self._evaluator.state.clear()

    def add(self, observed: Values, records: Mapping[Layer, Record]) -> None:
        values = {tensor: observed[tensor] for tensor in self._graph.inputs}
        for layer, record in records.items():
            try:
                self._evaluator.advance([layer], values)
            except Unsupported:
                # Past a layer that we can't compute, the exact run goes on from the runtime's result.
                values |= {tensor: observed[tensor] for tensor in layer.outputs if tensor in observed}
                continue
            for tensor in layer.outputs:
                if (
                    tensor in observed
                    and tensor in values
                    and (gap := distance(values[tensor], observed[tensor])) is not None
                ):
                    record.drift = max(gap, record.drift or 0.0)
