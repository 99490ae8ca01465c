"""Loading networks and running them."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Self

from layertap.backends.base import Backend
from layertap.backends.catalog import DEFAULT_TIMEOUT, open_backend
from layertap.graph import Array, output_layer
from layertap.passes import without_debug
from layertap.runtime.optimize import Network


class Runtime:
    def __init__(self, *, isolate: bool = True, python: str | None = None, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._settings = python, timeout, isolate
        self._backends: dict[str, Backend] = {}
        self._own = contextlib.ExitStack()

    def adopt(self, backend: Backend) -> None:
        self._backends[backend.name] = backend

    def backend(self, name: str) -> Backend:
        if name not in self._backends:
            self._backends[name] = self._own.enter_context(open_backend(name, *self._settings))
        return self._backends[name]

    def load(self, network: Network) -> "LoadedNetwork":
        return LoadedNetwork(network, self.backend(network.backend))

    def close(self) -> None:
        self._backends.clear()
        self._own.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class LoadedNetwork:
    def __init__(self, network: Network, backend: Backend) -> None:
        self._graph, self._taps = without_debug(network.graph)
        self._results = self._graph.named_outputs()
        present = {*self._graph.inputs, *self._graph.outputs}
        self._graph.layers += [output_layer(tensor) for tensor in self._taps if tensor not in present]
        self._program = backend.load(self._graph, network.options.model_options.get(backend.name, {}))
        self._callback: Callable[[int, int, Array], object] | None = None
        self.delegated = self._program.delegated

    def on_debug(self, callback: Callable[[int, int, Array], object]) -> None:
        self._callback = callback

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        values = {tensor: inputs[name] for name, tensor in self._graph.named_inputs().items()}
        values.update(zip(self._graph.outputs, self._program.run(list(values.values())), strict=True))
        producers = self._graph.producers()
        for tensor in self._taps if self._callback else ():
            layer = producers[tensor]
            assert self._callback and layer.guid is not None
            self._callback(layer.guid, layer.outputs.index(tensor), values[tensor])
        return {name: values[tensor] for name, tensor in self._results.items()}

    def reset(self) -> None:
        self._program.reset()

    def close(self) -> None:
        self._program.close()
