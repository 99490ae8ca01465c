"""The exact run of a whole graph, and each observed tensor's distance from it: its drift."""

import threading
from collections.abc import Collection, Mapping
from concurrent.futures import Future

from layertap.base.background import started
from layertap.base.errors import InputError
from layertap.dialects import constant_layers
from layertap.graph import Array, Graph, Layer, Tensor
from layertap.graph.pages import release
from layertap.judging.distance import distance
from layertap.reference import Evaluator, Unsupported
from layertap.reference.folding import Folded, large_folds

#: How many bytes of results it keeps for the runtime's, before it waits for those.
_AHEAD = 2**27


class _Arriving:
    """The runtime's tensors, which a large model gives a piece at a time."""

    def __init__(self) -> None:
        self.values: Mapping[Tensor, Array] = {}
        self.is_complete = False
        self._changed = threading.Condition()

    def update(self, values: Mapping[Tensor, Array], is_complete: bool) -> None:
        with self._changed:
            self.values, self.is_complete = values, is_complete
            self._changed.notify_all()

    def wait_for(self, tensors: Collection[Tensor]) -> Mapping[Tensor, Array]:
        """Until one of them is there, or none will come."""
        with self._changed:
            self._changed.wait_for(lambda: self.is_complete or any(tensor in self.values for tensor in tensors))
            return self.values


class ExactRun:
    """It needs only the inputs, so it goes on in a thread while the runtime runs and is judged."""

    def __init__(self, graph: Graph) -> None:
        self._evaluator = Evaluator(bounds=False)
        self._folds = large_folds(graph, constant_layers(graph))
        self._layers = [layer for layer in graph.operations if self._folds.keys().isdisjoint(layer.outputs)]
        self._last_use = {tensor: layer for layer in self._layers for tensor in (*layer.outputs, *layer.operands)}
        self._observed = _Arriving()
        self._drifts: Future[dict[Tensor, float]] = Future()
        self._abandoned = False

    def start(self, inputs: Mapping[Tensor, Array], fresh: bool) -> None:
        """`fresh` forgets the state that earlier inferences left."""
        if fresh:
            self._evaluator.state.clear()
        self._observed = _Arriving()
        self._drifts = started(lambda: self._run(Folded(self._folds, inputs)))

    def compare_with(self, observed: Mapping[Tensor, Array], is_complete: bool = True) -> None:
        self._observed.update(dict(observed), is_complete)

    def drifts(self) -> dict[Tensor, float]:
        drifts = self._drifts.result()
        self._observed = _Arriving()
        return drifts

    def abandon(self) -> None:
        self._abandoned = True
        self._observed.update({}, is_complete=True)

    def _run(self, values: dict[Tensor, Array]) -> dict[Tensor, float]:
        drifts: dict[Tensor, float] = {}
        waiting: dict[Tensor, Array] = {}
        waiting_bytes = 0
        for layer in self._layers:
            if self._abandoned:
                return {}
            results = self._advance(layer, values)
            waiting |= results
            waiting_bytes += _bytes(results)
            while waiting and (self._observed.is_complete or waiting_bytes > _AHEAD):
                waiting = self._compare(waiting, drifts)
                waiting_bytes = _bytes(waiting)
            for tensor in (*layer.operands, *layer.outputs):
                if self._last_use[tensor] is layer:
                    values.pop(tensor, None)
        while waiting:
            waiting = self._compare(waiting, drifts)
        return drifts

    def _advance(self, layer: Layer, values: dict[Tensor, Array]) -> dict[Tensor, Array]:
        """Past a layer that is random, or that the reference can't compute, it goes on from the runtime's result."""
        try:
            self._evaluator.advance([layer], values)
        except (Unsupported, InputError, MemoryError):
            observed = self._observed.wait_for(layer.outputs)
            values.update({tensor: observed[tensor] for tensor in layer.outputs if tensor in observed})
        return {tensor: values[tensor] for tensor in layer.outputs if tensor in values}

    def _compare(self, exact: Mapping[Tensor, Array], drifts: dict[Tensor, float]) -> dict[Tensor, Array]:
        """Add to `drifts` what has been observed, and give back what may yet be."""
        is_last_chance = self._observed.is_complete
        observed = self._observed.wait_for(exact)
        for tensor in (tensor for tensor in exact if tensor in observed):
            if (gap := distance(exact[tensor], observed[tensor])) is not None:
                drifts[tensor] = gap
            release(observed[tensor])
        return {} if is_last_chance else {tensor: exact[tensor] for tensor in exact if tensor not in observed}


def _bytes(values: Mapping[Tensor, Array]) -> int:
    return sum(array.nbytes for array in values.values())
