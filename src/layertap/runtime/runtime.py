"""The owner of backends and of the networks loaded on them."""

import contextlib
from typing import Self

from layertap.backends.base import Backend
from layertap.backends.catalog import DEFAULT_TIMEOUT, open_backend
from layertap.base.files import PathLike
from layertap.runtime.loaded import LoadedNetwork
from layertap.runtime.network import Network


class Runtime:
    """Use it in a `with` block, which ends its worker processes.

    With `dump_dir`, each network leaves its graph, timings, inputs and outputs there. With `isolate=False`, real
    runtimes run in this process: nothing is piped, but a crash is this process's crash and there is no time limit.
    With `remote`, a command that starts Python on another machine, they run there.
    """

    def __init__(
        self,
        dump_dir: PathLike | None = None,
        *,
        isolate: bool = True,
        python: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        remote: str | None = None,
    ) -> None:
        self.dump_dir = dump_dir
        self._settings = python, timeout, isolate, remote
        self._backends: dict[str, Backend] = {}
        self._own = contextlib.ExitStack()
        self._loaded: set[LoadedNetwork] = set()
        self._next_id = 0

    def adopt(self, backend: Backend) -> None:
        """Use a backend that the caller has started, and will close."""
        self._backends[backend.name] = backend

    def backend(self, name: str) -> Backend:
        if name not in self._backends:
            self._backends[name] = self._own.enter_context(open_backend(name, *self._settings))
        return self._backends[name]

    def load(self, network: Network, *, dump: bool = True) -> LoadedNetwork:
        """`dump=False` keeps this network out of the dump folder."""
        loaded = LoadedNetwork(
            network, self.backend, self._next_id, self.dump_dir if dump else None, self._loaded.discard
        )
        self._next_id = loaded.id + dump
        self._loaded.add(loaded)
        return loaded

    def close(self) -> None:
        with self._own:
            while self._loaded:
                self._loaded.pop().close()
            self._backends.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
