"""The interface of a backend."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from layertap.graph import Array, Graph, Layer


class _Closing:
    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Program(_Closing):
    """A graph that a backend has loaded. Inputs and outputs are stored values, by position."""

    #: The layers that a delegate took, or None if there is no delegate.
    delegated: "list[Layer] | None" = None

    #: How many integer kernels the runtime chose, where it may choose otherwise.
    integer_kernels: int | None = None
    #: What the runtime says that it computes float32 layers in, if that is something else.
    precision: str | None = None
    #: Why it can't work on the caller's arrays in place; None if it can.
    copies: str | None = None
    #: Outputs of more bytes than this, in all, may come as read-only views of a mapped file. The caller sets it.
    spill_above: int | None = None
    #: The runtime's own time for the latest inference, and for each layer where it was asked to and can tell.
    seconds = 0.0
    layer_seconds: list[float] | None = None

    def run(self, inputs: Sequence["Array"], targets: Sequence["Array | None"] = ()) -> list["Array"]:
        """`targets` are arrays to write the outputs into, for a program that doesn't copy.

        An output that the runtime can't hand over as numbers, such as a map or a sequence, is an empty object array.
        """
        raise NotImplementedError

    def surviving(self) -> set[str] | None:
        """The names of the tensors that the runtime's optimizer kept, and that can be tapped without changing its
        kernels. None if the runtime can't tell.
        """
        return None

    def time_layers(self) -> None:
        """Time each layer from now on, if the runtime can."""

    def share_state(self, other: "Program") -> None:
        """Keep variables together with another program of the same backend, if the runtime can."""

    def reset(self) -> None:
        """Forget all state."""
        raise NotImplementedError


class Backend(_Closing):
    """Runs graphs that have no debug layers. A graph that it can't run is a `RuntimeFailure`.

    A backend can be pickled. The copy has a worker of its own, and whoever unpickles it closes it.
    """

    name: str
    #: The interpreter that the runtime runs under, if not this one.
    python: str | None = None

    def version(self) -> str:
        raise NotImplementedError

    @contextlib.contextmanager
    def afresh(self) -> Iterator[None]:
        """What is loaded in this block runs in a new process with other leftovers in its memory, where that can be."""
        yield

    def load(self, graph: "Graph", options: Mapping[str, Any]) -> Program:
        raise NotImplementedError

    def reproducer(self, options: Mapping[str, Any]) -> str:
        """Lines of a script that define `run(path, inputs)` with the runtime alone, all by position.

        The script has `os`, `sys`, `np`, its folder HERE, and the lists of names INPUTS and OUTPUTS.
        """
        raise NotImplementedError

    def model_file(self, graph: "Graph") -> bytes:
        """The graph as the content of a file that this backend reads."""
        from layertap import models

        return models.as_bytes(graph)
