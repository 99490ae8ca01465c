"""The interface of a backend."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from layertap.graph import Array, Graph, Layer


class Program:
    """A graph that a backend has loaded. Inputs and outputs are stored values, by position."""

    #: The layers that a delegate took, or None if there is no delegate.
    delegated: "list[Layer] | None" = None

    def run(self, inputs: Sequence["Array"]) -> list["Array"]:
        raise NotImplementedError

    def reset(self) -> None:
        """Forget all state."""
        raise NotImplementedError

    def close(self) -> None:
        pass


class Backend:
    """Runs graphs that have no debug layers. A graph that it can't run is a `RuntimeFailure`."""

    name: str

    def version(self) -> str:
        raise NotImplementedError

    def load(self, graph: "Graph", options: Mapping[str, Any]) -> Program:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
