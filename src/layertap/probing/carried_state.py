"""Whether a device kept its state from one inference to the next. Firmware does, unless it resets or reboots."""

import contextlib

from layertap.dumps.closeness import gap
from layertap.graph import Graph
from layertap.judging.observation import Values
from layertap.reference import Evaluator, State, Unsupported


class CarriedState:
    """Follows a dump with both guesses, each layer on the inputs that the device gave it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._state: State | None = None
        self._was_fresh = False

    def starts_afresh(self, observed: Values) -> bool:
        """If both fit alike, it does as it did the last time."""
        fresh = self._run({}, observed)
        if self._state is None:
            self._state = fresh[1]
            return True
        carried = self._run(dict(self._state), observed)
        if fresh[0] != carried[0]:
            self._was_fresh = fresh[0] < carried[0]
        self._state = fresh[1] if self._was_fresh else carried[1]
        return self._was_fresh

    def _run(self, state: State, observed: Values) -> tuple[float, State]:
        evaluator, values, exact = Evaluator(state), dict(observed), {}
        for layer in self._graph.operations:
            with contextlib.suppress(Unsupported):
                for expected in evaluator.expect(layer, values, observed):
                    exact[expected.tensor] = expected.stored
                    values.setdefault(expected.tensor, expected.stored)
        return gap(observed, exact, self._graph), evaluator.state
