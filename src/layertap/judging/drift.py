"""Drift: the distance of each observed tensor from an exact run of the whole model."""

import contextvars
import threading
from collections import deque
from collections.abc import Mapping

from layertap.base.errors import InputError
from layertap.graph import Array, Graph, Layer, Tensor
from layertap.judging.judge import Values
from layertap.judging.layer_record import Record
from layertap.judging.measure import distance
from layertap.reference import Evaluator, Unsupported
from layertap.reference.folding import Folded, large_folds


class Drift:
    """The exact run needs only the inputs, so it goes on in a thread while the runtime runs and is judged."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._evaluator = graph, Evaluator(bounds=False)
        self._folds = large_folds(graph)
        self._values: dict[Tensor, Array] = {}
        self._pending: deque[Layer] = deque()
        self._thread: threading.Thread | None = None

    def start(self, sample: Mapping[str, Array], fresh: bool) -> None:
        if fresh:
            self._evaluator.state.clear()
        self._values = Folded(self._folds, {t: sample[name] for name, t in self._graph.named_inputs().items()})
        self._pending = deque(each for each in self._graph.operations if self._folds.keys().isdisjoint(each.outputs))
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=(self._advance,), daemon=True)
        self._thread.start()

    def _advance(self) -> None:
        """Run up to the first layer that the reference can't compute."""
        pending = self._pending
        while pending and pending is self._pending:
            try:
                self._evaluator.advance([pending[0]], self._values)
            except (Unsupported, InputError, MemoryError):
                return
            pending.popleft()

    def finish(self, observed: Values, records: Mapping[Layer, Record]) -> None:
        assert self._thread is not None
        self._thread.join()
        while self._pending:
            # Past such a layer, the exact run goes on from the runtime's result.
            self._values |= {
                tensor: observed[tensor] for tensor in self._pending.popleft().outputs if tensor in observed
            }
            self._advance()
        for layer, record in records.items():
            both = (tensor for tensor in layer.outputs if tensor in observed and tensor in self._values)
            for gap in (distance(self._values[tensor], observed[tensor]) for tensor in both):
                if gap is not None:
                    record.drift = max(gap, record.drift or 0.0)

    def abandon(self) -> None:
        self._pending = deque()
