"""What was seen of one inference, live or in a dump."""

from collections.abc import Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field

from layertap.base.placement import Placement
from layertap.graph import Array, Layer, Tensor
from layertap.judging.exact_run import ExactRun

#: The inputs of one inference, by name.
Sample = Mapping[str, Array]
Values = Mapping[Tensor, Array]
#: For floats that were printed as text: how far that may have moved them, relative and absolute.
Blur = Mapping[Tensor, tuple[float, float]]
#: With more bytes of tensors than this, an inference takes seconds to judge.
_LARGE = 2**27


def is_large(values: Values) -> bool:
    return sum(array.nbytes for array in values.values()) > _LARGE


@dataclass(frozen=True)
class RunFacts:
    """What the runtime, or its dump, says of how it ran the graph."""

    #: What it computes float32 layers in, if that is something else.
    precision: str | None = None
    #: Who ran each layer, or None if nothing but the runtime's own kernels could.
    placement: Placement | None = None
    #: The layers that the backend can't read, and that the reference ran for it.
    stand_ins: Collection[Layer] = ()
    #: Whether it is a dump's word, and no runtime here has run the model.
    recorded: bool = False


@dataclass(frozen=True)
class UntouchedRun:
    """What the model gave without taps. Its random layers were made to give what they drew with taps."""

    outputs: Values
    drawn: Values
    #: How many integer kernels the runtime chose without taps, and with them.
    integer_kernels: tuple[int, int | None] | None
    #: The layers whose outputs outlast the runtime's own optimization, if it can tell and they are of interest.
    unfused: Collection[Layer] | None
    placement: Placement | None = None


@dataclass(frozen=True)
class Observation:
    #: The inputs, and any of the tensors that follow from them.
    values: Values
    facts: RunFacts
    blur: Blur = field(default_factory=dict)
    #: It may still be under way, and ends in a `RuntimeFailure` if the runtime fails.
    untouched: Future[UntouchedRun] | None = None
    #: The exact run on the same inputs, if drift is wanted.
    exact_run: ExactRun | None = None
    #: Whether it started from a fresh state, if that is not for the rules to say.
    fresh: bool | None = None
    #: The tensors from a log without checksums, each with whether its last value may be cut short.
    unverified: Mapping[Tensor, bool] = field(default_factory=dict)
