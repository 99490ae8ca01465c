"""Computing the next large layers on other cores, while the one before them is judged."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future

from layertap.base.background import started
from layertap.dialects import dialect, is_stateful
from layertap.graph import Layer
from layertap.judging.observation import Values
from layertap.reference import Evaluator, Expected

#: A layer that reads fewer bytes is not worth a thread, and one that reads more is not worth the memory.
_LEAST_BYTES, _MOST_BYTES = 2**20, 2**25
_AT_ONCE = 2


class Ahead:
    """Only for layers that have all their inputs observed, and so depend on nothing that judging finds."""

    def __init__(self, layers: Iterable[Layer], observed: Values) -> None:
        self._observed = observed
        self._waiting = deque(layer for layer in layers if self._is_worth_it(layer))
        self._started: dict[Layer, Future[list[Expected]]] = {}

    def take(self, layer: Layer) -> list[Expected] | None:
        """The layer's exact results, or None if it is left to the caller. Layers must come in their order."""
        while self._waiting and len(self._started) <= _AT_ONCE:
            self._start(self._waiting.popleft())
        return self._started.pop(layer).result() if layer in self._started else None

    def _start(self, layer: Layer) -> None:
        def compute() -> list[Expected]:
            results = Evaluator().expect(layer, self._observed, self._observed)
            for result in results:
                # It is cached, and as much work again.
                _ = result.allowance
            return results

        self._started[layer] = started(compute)

    def _is_worth_it(self, layer: Layer) -> bool:
        size = sum(self._observed[tensor].nbytes for tensor in layer.operands if tensor in self._observed)
        if not _LEAST_BYTES <= size <= _MOST_BYTES:
            return False
        is_plain = not (layer.subgraphs or is_stateful(layer) or dialect(layer).is_random(layer))
        return is_plain and all(tensor.constant or tensor in self._observed for tensor in layer.operands)
