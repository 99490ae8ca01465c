"""The exact run of a whole graph, and each observed tensor's distance from it: its drift."""

import contextvars
import threading
from collections import deque
from collections.abc import Mapping

from layertap.base.errors import InputError
from layertap.dialects import constant_layers
from layertap.graph import Array, Graph, Layer, Tensor
from layertap.reference import Evaluator, Unsupported
from layertap.reference.folding import Folded, large_folds


class ExactRun:
    """It needs only the inputs, so it goes on in a thread while the runtime runs and is judged."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._evaluator = graph, Evaluator(bounds=False)
        self._folds = large_folds(graph, constant_layers(graph))
        self._values: dict[Tensor, Array] = {}
        self._pending: deque[Layer] = deque()
        self._thread: threading.Thread | None = None
        self._bug: Exception | None = None

    def start(self, inputs: Mapping[Tensor, Array], fresh: bool) -> None:
        """`fresh` forgets the state that earlier inferences left."""
        if fresh:
            self._evaluator.state.clear()
        self._values = Folded(self._folds, inputs)
        self._pending = deque(layer for layer in self._graph.operations if self._folds.keys().isdisjoint(layer.outputs))
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=(self._in_thread,), daemon=True)
        self._thread.start()

    def _in_thread(self) -> None:
        try:
            self._advance()
        except Exception as bug:  # `finish` raises it, in the thread that can report it.
            self._bug = bug

    def _advance(self) -> None:
        """Run up to the first layer that the reference can't compute."""
        pending = self._pending
        while pending and pending is self._pending:
            try:
                self._evaluator.advance([pending[0]], self._values)
            except (Unsupported, InputError, MemoryError):
                return
            pending.popleft()

    def finish(self, observed: Mapping[Tensor, Array]) -> Mapping[Tensor, Array]:
        """The exact values. Past a layer that the reference can't compute, they follow from the runtime's result."""
        assert self._thread is not None
        self._thread.join()
        if self._bug:
            raise self._bug
        while self._pending:
            stuck = self._pending.popleft()
            self._values |= {tensor: observed[tensor] for tensor in stuck.outputs if tensor in observed}
            self._advance()
        values, self._values = self._values, {}
        return values

    def abandon(self) -> None:
        self._pending = deque()
