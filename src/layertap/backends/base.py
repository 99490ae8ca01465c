"""The interface of a backend."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from layertap.base.placement import Placement

if TYPE_CHECKING:
    from layertap.graph import Array, Graph


@dataclass(frozen=True)
class Use:
    """What a program is wanted for, beyond running. Some runtimes must know that as they load."""

    timed: bool = False
    in_place: bool = False


class _Closing:
    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Program(_Closing):
    """A graph that a backend has loaded. Inputs and outputs are stored values, by position."""

    #: Who runs each layer, or None if nothing but the runtime's own kernels could.
    placement: Placement | None = None
    #: How many integer kernels the runtime chose, where it may choose otherwise.
    integer_kernels: int | None = None
    #: What the runtime says that it computes float32 layers in, if that is something else.
    precision: str | None = None
    #: Why it can't work on the caller's arrays in place; None if it can.
    copies: str | None = None
    #: It copies an array all the same if its address is no multiple of this.
    alignment = 1
    #: Outputs of more bytes than this, in all, may come as read-only views of a mapped file. The caller sets it.
    spill_above: int | None = None
    #: The runtime's own time for the latest inference, and for each layer where it was asked to and can tell.
    seconds = 0.0
    layer_seconds: list[float] | None = None
    #: Whether the times by layer come from `late_layer_seconds` instead.
    times_late = False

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

    def passes(self) -> list[str]:
        """The runtime's optimizer passes that changed the graph, as far as it tells."""
        return []

    def time_layers(self) -> None:
        """Time each layer from now on, if the runtime can."""

    def late_layer_seconds(self) -> list[list[float] | None]:
        """For each inference since the last call, the time of each layer, where the runtime can tell."""
        return []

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
    #: The command that starts that interpreter, if it is on another machine.
    remote: str | None = None

    def version(self) -> str:
        raise NotImplementedError

    def cpu(self) -> str | None:
        """The kind of processor that the runtime runs on, such as aarch64, if that is known."""
        return None

    @contextlib.contextmanager
    def afresh(self) -> Iterator[None]:
        """What is loaded in this block runs in a new process with other leftovers in its memory, where that can be."""
        yield

    def load(self, graph: "Graph", options: Mapping[str, Any]) -> Program:
        raise NotImplementedError

    def load_for(self, use: Use, graph: "Graph", options: Mapping[str, Any]) -> Program:
        program = self.load(graph, options)
        if use.timed:
            program.time_layers()
        return program

    def run_script(self, folder: Path, timeout: float) -> dict[str, Any]:
        """Run the folder's `repro.py` where the runtime is. See `worker.script.run`."""
        from layertap.backends.worker import script

        return script.run(self.python or sys.executable, str(folder), timeout)

    def reproducer(self, options: Mapping[str, Any]) -> str:
        """Lines of a script that define `run(path, inputs)` with the runtime alone, all by position.

        The script has `os`, `sys`, `np`, its folder HERE, and the lists of names INPUTS and OUTPUTS.
        """
        raise NotImplementedError

    def model_file(self, graph: "Graph") -> bytes:
        """The graph as the content of a file that this backend reads."""
        from layertap import models

        return models.as_bytes(graph)
