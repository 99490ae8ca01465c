"""How a reference operator is written: a plain function of real values, with options as keywords."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from layertap.graph import Array, Graph, Layer, Tensor
from layertap.reference import allowance
from layertap.reference.sizes import most_iterations

#: What outlives an inference: variables and resources, by their tensor or handle.
State = dict[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])


class Unsupported(Exception):
    """The reference can't compute this layer on these inputs; the message says why."""


class Unknown(Unsupported):
    """The reference lacks the operator or one of its options, whatever the inputs."""


@dataclass
class Exact:
    """A real result, and what a healthy kernel may add to it. A bare array stands for a result with no freedom."""

    value: Array
    #: For a float result: the bound in multiples of u. Computed only when asked for, as it can cost as much again.
    roundoff: Callable[[], Any] | None = None
    #: An absolute amount on top, for tables and inner quantization. Infinite where the result is undefined.
    extra: Any = None
    #: For a quantized result.
    steps: float = allowance.STEPS
    #: For a plain sum: how many terms it has, and for each element the root of the sum of their squares.
    terms: int = 0
    rss: Callable[[], Any] | None = None
    #: Whether kernels approximate it, as they do sigmoid or erf.
    approximated: bool = False


class Caller(Protocol):
    """What kernels see of the evaluator that calls them."""

    state: State
    precision: allowance.Precision
    noise: "np.random.Generator | None"
    strength: float
    depth: int
    iterations: int

    def precision_of(self, tensor: Tensor) -> allowance.Precision: ...

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]: ...


@dataclass
class Call:
    """What a kernel may know beyond its inputs. It gets this by naming a keyword `call`."""

    layer: Layer
    stored: Sequence[Array | None]
    evaluator: Caller
    #: What the runtime under test gave, in real values. Used to pick among valid answers, never to bend one.
    observed: Sequence[Array | None] = ()
    #: The inputs that each body was run on.
    visits: list[tuple[str, Sequence[Array]]] = field(default_factory=list)
    #: What `observed` would hold for a first result, after the activations and the saturation that follow in its group.
    as_observed: Callable[[Array], Array] = field(default=lambda values: values)

    def input(self, slot: int) -> Tensor:
        tensor = self.layer.inputs[slot]
        assert tensor is not None
        return tensor

    def hint(self, slot: int, shape: tuple[int, ...]) -> Array | None:
        seen = self.observed[slot] if slot < len(self.observed) else None
        return seen.reshape(shape) if seen is not None and seen.size == np.prod(shape) else None

    def run(self, body: str, arguments: Sequence[Array]) -> list[Array]:
        """Run one of the layer's subgraphs on stored values."""
        # The first two visits and the last one stand for a loop.
        earlier = [i for i, (name, _) in enumerate(self.visits) if name == body]
        if len(earlier) == 3:
            del self.visits[earlier[-1]]
        self.visits.append((body, arguments))
        evaluator = self.evaluator
        evaluator.iterations += body != "cond_subgraph_index"
        if evaluator.iterations > most_iterations():
            raise Unsupported(f"the loop is still running after {most_iterations():,} iterations")
        evaluator.depth += 1
        try:
            return evaluator.run(self.layer.subgraphs[body], arguments)
        finally:
            evaluator.depth -= 1


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    #: Only moves or selects values, so floats needn't be widened.
    moves: bool
    #: Takes stored values as they are, quantized or not.
    raw: bool
    #: Gives stored values, too.
    gives_stored: bool
    #: Options that it reads off its layer instead of taking them as keywords.
    reads: tuple[str, ...] = ()

    def keywords(self) -> tuple[str, ...]:
        code = inspect.unwrap(self.function).__code__
        return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]


class Table:
    """The kernels of one format, by operator."""

    def __init__(self) -> None:
        self.kernels: dict[str, Kernel] = {}

    def kernel(
        self,
        *operators: str,
        moves: bool = False,
        raw: bool = False,
        gives_stored: bool = False,
        reads: Sequence[str] = (),
    ) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.kernels.update(dict.fromkeys(operators, Kernel(function, moves, raw, gives_stored, tuple(reads))))
            return function

        return register

    def moves(self, *operators: str) -> Callable[[Function], Function]:
        return self.kernel(*operators, moves=True)

    def find(self, layer: Layer) -> Kernel | None:
        return self.kernels.get(layer.operator)

    def apply(self, kernel: Kernel, inputs: list[Array | None], call: Call) -> list[Exact]:
        """Call a kernel by the format's conventions."""
        raise NotImplementedError

    def prepare(self, kernel: Kernel, call: Call) -> list[Array | None]:
        """A layer's inputs as its kernel wants them."""
        return [
            stored if tensor is None or stored is None or _as_stored(kernel, tensor) else tensor.real(stored)
            for tensor, stored in zip(call.layer.inputs, call.stored, strict=True)
        ]


def _as_stored(kernel: Kernel, tensor: Tensor) -> bool:
    return kernel.raw or (kernel.moves and tensor.quantization is None)


def as_results(returned: Any) -> list[Exact]:
    results = returned if isinstance(returned, list | tuple) else [returned]
    return [each if isinstance(each, Exact) else Exact(np.asarray(each)) for each in results]


def ints(values: Any) -> tuple[int, ...]:
    return tuple(int(value) for value in np.asarray(values).reshape(-1))


def scalar(values: Array) -> Any:
    return values.reshape(-1)[0].item()


def undefined_where(mask: Array) -> Array | None:
    """An `extra` that leaves these elements unjudged."""
    return np.where(mask, np.inf, 0.0) if mask.any() else None
