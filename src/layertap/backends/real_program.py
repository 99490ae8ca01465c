"""A model that a real runtime has loaded."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layertap.backends.base import Program
from layertap.backends.worker import spill
from layertap.backends.worker.entry import Internals
from layertap.base.files import writing

if TYPE_CHECKING:
    from layertap.graph import Array, Graph, Tensor

MAKE_ROOM = "Make room, or set TMPDIR"


class RealProgram(Program):
    def __init__(
        self,
        ask: Callable[..., tuple[Any, list[Any]]],
        is_alive: Callable[[], bool],
        internals: Internals,
        is_remote: bool,
        graph: "Graph",
        as_real: Mapping[int, "Tensor"],
    ) -> None:
        """`ask` makes a request about this model, of a server that `is_alive` or not."""
        #: The quantized outputs that the runtime gives as real values, by position.
        self._as_real, self.files = as_real, contextlib.ExitStack()
        self.ask, self._is_alive, self._internals, self._graph = ask, is_alive, internals, graph
        # On other systems, a mapped file can't be deleted.
        self._can_spill = os.name == "posix" and not is_remote
        #: The names of the layers that the runtime times, if it got others than the graph's.
        self.timed_as: list[str] | None = None

    def run(self, inputs: Sequence["Array"], targets: Sequence["Array | None"] = ()) -> list["Array"]:
        targets = [None if position in self._as_real else target for position, target in enumerate(targets)]
        if any(target is not None for target in targets):
            reply, outputs = self.ask(inputs, action="run", targets=targets)
        elif self.spill_above is not None and self._can_spill:
            reply, outputs = self._run_with_spill(inputs)
        else:
            reply, outputs = self.ask(inputs, action="run")
        self.seconds, self.layer_seconds = reply["seconds"], self._by_own_layer(reply["layer_seconds"])
        for position in reply["absent"]:
            outputs.insert(position, _no_value())
        for position, tensor in self._as_real.items():
            outputs[position] = _requantized(tensor, outputs[position])
        return outputs

    def _run_with_spill(self, inputs: Sequence["Array"]) -> tuple[Any, list[Any]]:
        """The worker makes the file only if its outputs are large. A worker that pipes them all the same is right."""
        with writing("a temporary file", MAKE_ROOM):
            path = Path(tempfile.gettempdir(), f"layertap-{os.urandom(8).hex()}")
        try:
            reply, outputs = self.ask(inputs, action="run", spill=str(path), spill_above=self.spill_above)
            return reply, spill.read(str(path), reply["spilled"]) if "spilled" in reply else outputs
        finally:
            path.unlink(missing_ok=True)

    def surviving(self) -> set[str] | None:
        survivors = self._internals.survivors
        if survivors is None:
            return None
        with scratch_folder() as folder:
            _, optimized = self.ask(action="optimized_model", scratch=folder)
        return survivors(self._graph, optimized[0]) if optimized else None

    def passes(self) -> list[str]:
        return list(self.ask(action="passes")[0]["passes"])

    def late_layer_seconds(self) -> list[list[float] | None]:
        return list(map(self._by_own_layer, self.ask(action="late_layer_seconds")[0]["seconds"]))

    def _by_own_layer(self, seconds: list[float] | None) -> list[float] | None:
        if seconds is None or self.timed_as is None:
            return seconds
        by_name = dict(zip(self.timed_as, seconds, strict=True))
        return [by_name.get(layer.name, 0.0) for layer in self._graph.operations]

    def reset(self) -> None:
        self.ask(action="reset")

    def close(self) -> None:
        with self.files:
            if self._is_alive():
                self.ask(action="unload")


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """It is made on this side, so that it goes even if the worker is killed."""
    with writing("a temporary folder", MAKE_ROOM):
        return tempfile.TemporaryDirectory(prefix="layertap-")


def _no_value() -> "Array":
    import numpy as np

    return np.empty(0, object)


def _requantized(tensor: "Tensor", real: "Array") -> "Array":
    """The values lie on the 8-bit grid, so float32 is exact enough."""
    assert tensor.quantization
    steps = real.astype("float32", copy=False) / tensor.quantization.scale[0]
    steps += int(tensor.quantization.zero_point[0])
    return steps.round(out=steps).astype(tensor.dtype)
