"""The exact run of a whole graph, and each observed tensor's distance from it: its drift."""

import contextvars
import threading
from collections.abc import Mapping
from concurrent.futures import Future

from layertap.base.errors import InputError
from layertap.dialects import constant_layers
from layertap.graph import Array, Graph, Layer, Tensor
from layertap.graph.pages import release
from layertap.judging.distance import distance
from layertap.reference import Evaluator, Unsupported
from layertap.reference.folding import Folded, large_folds

#: How many bytes of results it keeps for the runtime's, before it waits for those.
_AHEAD = 2**27


class ExactRun:
    """It needs only the inputs, so it goes on in a thread while the runtime runs and is judged."""

    def __init__(self, graph: Graph) -> None:
        self._evaluator = Evaluator(bounds=False)
        self._folds = large_folds(graph, constant_layers(graph))
        self._layers = [layer for layer in graph.operations if self._folds.keys().isdisjoint(layer.outputs)]
        self._last_use = {tensor: layer for layer in self._layers for tensor in (*layer.outputs, *layer.operands)}
        self._observed: Future[Mapping[Tensor, Array]] = Future()
        self._drifts: Future[dict[Tensor, float]] = Future()
        self._abandoned = False

    def start(self, inputs: Mapping[Tensor, Array], fresh: bool) -> None:
        """`fresh` forgets the state that earlier inferences left."""
        if fresh:
            self._evaluator.state.clear()
        self._observed, self._drifts = Future(), Future()
        # Unlike an executor's, this thread doesn't keep an interrupted process alive.
        threading.Thread(target=contextvars.copy_context().run, args=(self._in_thread, inputs), daemon=True).start()

    def compare_with(self, observed: Mapping[Tensor, Array]) -> None:
        self._observed.set_result(observed)

    def drifts(self) -> dict[Tensor, float]:
        drifts = self._drifts.result()
        self._observed = Future()
        return drifts

    def abandon(self) -> None:
        self._abandoned = True
        if not self._observed.done():
            self._observed.set_result({})

    def _in_thread(self, inputs: Mapping[Tensor, Array]) -> None:
        try:
            self._drifts.set_result(self._run(Folded(self._folds, inputs)))
        except Exception as bug:  # `drifts` raises it, in the thread that can report it.
            self._drifts.set_exception(bug)

    def _run(self, values: dict[Tensor, Array]) -> dict[Tensor, float]:
        drifts: dict[Tensor, float] = {}
        waiting: dict[Tensor, Array] = {}
        waiting_bytes = 0
        for layer in self._layers:
            if self._abandoned:
                return {}
            results = self._advance(layer, values)
            waiting |= results
            waiting_bytes += sum(getattr(result, "nbytes", 0) for result in results.values())
            if self._observed.done() or waiting_bytes > _AHEAD:
                drifts |= self._compared(waiting)
                waiting, waiting_bytes = {}, 0
            for tensor in (*layer.operands, *layer.outputs):
                if self._last_use[tensor] is layer:
                    values.pop(tensor, None)
        return drifts | self._compared(waiting)

    def _advance(self, layer: Layer, values: dict[Tensor, Array]) -> dict[Tensor, Array]:
        """Past a layer that is random, or that the reference can't compute, it goes on from the runtime's result."""
        try:
            self._evaluator.advance([layer], values)
        except (Unsupported, InputError, MemoryError):
            observed = self._observed.result()
            values.update({tensor: observed[tensor] for tensor in layer.outputs if tensor in observed})
        return {tensor: values[tensor] for tensor in layer.outputs if tensor in values}

    def _compared(self, exact: Mapping[Tensor, Array]) -> dict[Tensor, float]:
        observed, drifts = self._observed.result(), {}
        for tensor in exact.keys() & observed.keys():
            if (gap := distance(exact[tensor], observed[tensor])) is not None:
                drifts[tensor] = gap
            release(observed[tensor])
        return drifts
