"""What every adapter provides."""

from __future__ import annotations

import abc
from typing import Any, Sequence


class BadOption(Exception):
    """A backend option that the user must mend; no fault of the runtime."""


class Refusal(Exception):
    """A runtime's refusal, whose reason the adapter has already picked from the log."""


class Adapter(abc.ABC):
    """A model loaded on a runtime. Inputs and outputs go by position.

    `model` is a path or the file's bytes. `facts` says what the caller knows: the backend's name under "backend", and
    "inputs" and "outputs", each a list of {"name", "dtype", "shape"}. For an adapter that needs a file, "scratch" is a
    folder that lasts while the model is being loaded.
    """

    #: Whether the runtime reads and writes arrays where they lie. If so, the model has `run_into(inputs, targets)`.
    in_place = False
    #: It copies an array all the same if its address is no multiple of this.
    alignment = 1
    #: Whether times by layer come from `late_layer_seconds`, and not after each inference.
    times_late = False

    def __init__(self, model: str | bytes, options: dict[str, str], facts: dict[str, Any]) -> None:
        self.model, self.options, self.facts = model, dict(options), facts

    @classmethod
    def chosen(cls, options: dict[str, str], facts: dict[str, Any]) -> type[Adapter]:
        """The class that loads this model, for a runtime that has more than one interface."""
        return cls

    @staticmethod
    @abc.abstractmethod
    def version() -> str:
        """Import the runtime, and give its version. It is called first; an `ImportError` means "not installed"."""

    @abc.abstractmethod
    def load(self) -> None:
        """Take the options out of `self.options`, and load `self.model`."""

    @abc.abstractmethod
    def run(self, inputs: list[Any]) -> list[Any]:
        """One inference, from arrays of stored values to the same. An output that is no tensor of numbers is None."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget all state."""

    def placement(self) -> dict[str, Any] | None:
        """Who runs what, or None if nothing but the runtime's own kernels could.

        The keys are the fields of `base.placement.Placement`, but "ran_on" is a list by operator, with None where the
        runtime doesn't tell.
        """
        return None

    def integer_kernels(self) -> int | None:
        """How many kernels of the optimized model are integer ones, where the runtime may choose otherwise."""
        return None

    def optimized_model(self, scratch: str) -> bytes | None:
        """The model as the runtime's optimizer left it, for `Internals.survivors`. It needn't hold the weights."""
        return None

    def passes(self) -> list[str]:
        """The runtime's optimizer passes that change this model, by the names that switch them off."""
        return []

    def precision(self) -> str | None:
        """What the runtime says that it computes float32 layers in, if that is something else."""
        return None

    def layer_seconds(self) -> list[float] | None:
        """Each operator's time in the latest inference, if `facts["timed"]` and the runtime can tell."""
        return None

    def late_layer_seconds(self) -> list[list[float] | None]:
        """The same for every inference since the last call, from a runtime that tells only when it stops timing."""
        return []

    def one_of(self, option: str, choices: Sequence[str], default: str) -> str:
        value = self.options.pop(option, default)
        if value not in choices:
            raise BadOption(f"The backend option {option} must be one of {', '.join(choices)}, not {value!r}.")
        return value

    def whole_number(self, option: str, default: int) -> int:
        value = str(self.options.pop(option, default))
        if not value.isdecimal() or int(value) < 1:
            raise BadOption(f"The backend option {option} must be a whole number above 0, not {value!r}.")
        return int(value)

    def refuse_other_options(self, known: str) -> None:
        if self.options:
            raise BadOption(f"{self.facts['backend']} has no option {next(iter(self.options))!r}. It takes {known}.")
