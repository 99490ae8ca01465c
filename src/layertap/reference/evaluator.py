"""Running layers in exact arithmetic: one alone, a region, or a whole graph."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from layertap.graph import Array, Graph, Layer, Tensor, numpy_type
from layertap.graph.pages import release
from layertap.reference import sizes, slicing
from layertap.reference.allowance import FLOAT32, PRECISIONS, Precision
from layertap.reference.kernel import Call, Exact, State, Unknown, Unsupported
from layertap.reference.tables import table

Step = Callable[[Layer, dict[Tensor, Array]], None]
# Bad shapes and indices reach a kernel when an earlier layer went wrong, or when the model is invalid.
_BAD_OPERANDS = (
    ValueError,
    LookupError,
    StopIteration,
    AssertionError,
    TypeError,
    ZeroDivisionError,
    OverflowError,
    AttributeError,
    MemoryError,
)


@dataclass
class Expected:
    """What one output of a layer should be, in its own unit: steps if it is quantized, and else real values."""

    tensor: Tensor
    exact: Exact
    #: What a float result was computed in.
    precision: Precision
    #: For control flow, the inputs that each body ran on.
    visits: Sequence[tuple[str, Sequence[Array]]] = ()
    iterations: int = 0

    @cached_property
    def value(self) -> Array:
        """Unrounded, but saturated."""
        real = np.asarray(self.exact.value)
        return self.tensor.steps(real) if self.tensor.quantization else real

    @cached_property
    def allowance(self) -> Any:
        """How far each element may be from `value`: a number, or an array that broadcasts."""
        exact, quantization = self.exact, self.tensor.quantization
        extra = 0.0 if exact.extra is None else exact.extra
        if quantization:
            return exact.steps + extra / quantization.spread(self.value.shape)[0]
        if not self.tensor.is_float:
            return extra
        with np.errstate(all="ignore"):
            if exact.roundoff is not None:
                extra = extra + self.precision.unit * exact.roundoff()
            elif self.precision.unit > PRECISIONS.get(self.tensor.dtype, self.precision).unit:
                extra = extra + self.precision.unit * np.abs(self.value)
        return extra + self.precision.tiny

    @cached_property
    def stored(self) -> Array:
        """The value rounded to the tensor's type."""
        return self._round(self.value)

    def giving(self, value: Array) -> "Expected":
        """The same tensor with another `value`, in the same unit, and no allowance."""
        other = Expected(self.tensor, Exact(value), self.precision)
        other.__dict__["value"] = value
        return other

    def store(self, target: Array) -> Array:
        """Round the value straight into `target`."""
        with np.errstate(all="ignore"):
            np.copyto(target, np.rint(self.value) if self.tensor.quantization else self.value, casting="unsafe")
        return target

    def disturbed(self, noise: "np.random.Generator", strength: float = 1.0) -> Array:
        """A stored value that a healthy kernel might give, using up to this share of its freedom."""
        if not self.tensor.quantization and not (self.tensor.is_float and self.is_rounded):
            return self.stored
        reach = np.nan_to_num(self.allowance, posinf=0.0)
        if self.tensor.quantization:
            # The rounding below uses half a step of the allowance, and a whole layer typically half of the rest, which
            # is for its worst element. A value that needs no rounding gets none.
            reach = np.where(np.abs(self.value - np.rint(self.value)) < 1e-6, 0.0, reach - (self.exact.steps + 0.5) / 2)
            scale, zero = self.tensor.quantization.spread(self.value.shape)
            return self.tensor.stored(
                (self.value + reach * noise.uniform(-strength, strength, self.value.shape) - zero) * scale
            )
        shaken = self.value + reach * noise.uniform(-strength, strength, self.value.shape)
        # A sign is kept, or a later root or logarithm would have no result.
        return self._round(np.where((self.value == self.stored) | ((shaken * self.value).real < 0), self.value, shaken))

    @property
    def is_rounded(self) -> bool:
        """Whether healthy kernels may differ on this result."""
        reduced = self.tensor.dtype == "float32" and self.precision is not FLOAT32
        return self.exact.roundoff is not None or self.exact.extra is not None or reduced

    def _round(self, value: Array) -> Array:
        with np.errstate(all="ignore"):
            rounded = np.rint(value) if self.tensor.quantization else value
            return np.asarray(rounded).astype(numpy_type(self.tensor.dtype), copy=False)


@dataclass
class Evaluator:
    """Computes each layer in float64 and rounds it to its tensor's type; with `noise`, as some healthy kernel might."""

    state: State = field(default_factory=dict)
    #: What float32 layers are computed in.
    precision: Precision = FLOAT32
    noise: "np.random.Generator | None" = None
    strength: float = 1.0
    #: False if no allowance will be asked for.
    bounds: bool = True
    #: How deep in subgraphs it is, and how many it has run for the outermost layer.
    depth: int = 0
    iterations: int = 0

    def expect(
        self,
        layer: Layer,
        values: Mapping[Tensor, Array],
        observed: Mapping[Tensor, Array] | None = None,
        operands: list[Array | None] | None = None,
    ) -> list[Expected]:
        """What the layer should give on `values`. Where several answers are valid, it picks the `observed` one.

        `operands` go to the kernel in place of what `values` mean.
        """
        kernels = table(layer.format)
        kernel = kernels.find(layer)
        if kernel is None:
            raise Unknown(f"the reference has no {layer.operator}")
        self.iterations *= bool(self.depth)
        try:
            with np.errstate(all="ignore"):
                call = Call(layer, [_read(tensor, values) for tensor in layer.inputs], self)
                if observed and "call" in kernel.keywords():
                    call.observed = [t.real(observed[t]) if t in observed else None for t in layer.outputs]
                if operands is None and (axes := slicing.axes(layer)):
                    results = [self._in_slices(call, *axes)]
                else:
                    sizes.check(layer.operator, operands or call.stored)
                    results = kernels.apply(kernel, operands or kernels.prepare(kernel, call), call)
                for each in (each for each in call.stored if isinstance(each, np.ndarray)):
                    release(each)
        except _BAD_OPERANDS as error:
            raise Unsupported(f"its operands don't fit {layer.operator} ({error})") from error
        expected = []
        for tensor, exact in zip(layer.outputs, results, strict=False):
            if tensor.is_numeric and np.asarray(exact.value).dtype.kind in "OSU":
                raise Unsupported(f"{layer.operator} gives no numbers for {tensor.name!r}")
            if kernel.gives_stored:
                exact.value = tensor.real(exact.value)
            expected.append(Expected(tensor, exact, self.precision_of(tensor), call.visits, self.iterations))
        return expected

    def _in_slices(self, call: Call, weights_axis: int, output_axis: int) -> Exact:
        parts = []
        for layer, values in slicing.slices(call.layer, call.stored, weights_axis):
            kernels, own = (
                table(layer.format),
                Call(layer, [values.get(each) if each else None for each in layer.inputs], self),
            )
            kernel = kernels.kernels[layer.operator]
            part = kernels.apply(kernel, kernels.prepare(kernel, own), own)[0]
            parts.append(slicing.settled(part, bounded=layer.outputs[0].is_float and self.bounds))
        return slicing.joined(parts, output_axis)

    def operands(self, layer: Layer, values: Mapping[Tensor, Array]) -> list[Array | None]:
        """The layer's inputs as its kernel gets them."""
        kernel = table(layer.format).find(layer)
        if kernel is None:
            raise Unknown(f"the reference has no {layer.operator}")
        return table(layer.format).prepare(kernel, Call(layer, [_read(each, values) for each in layer.inputs], self))

    def precision_of(self, tensor: Tensor) -> Precision:
        return self.precision if tensor.dtype == "float32" else PRECISIONS.get(tensor.dtype, FLOAT32)

    def advance(self, layers: Iterable[Layer], values: MutableMapping[Tensor, Array]) -> None:
        """Run `layers` in order, adding what they give to `values`."""
        for layer in layers:
            for each in self.expect(layer, values):
                values[each.tensor] = each.stored if self.noise is None else each.disturbed(self.noise, self.strength)

    def run(self, graph: Graph, inputs: Sequence[Array], step: Step | None = None) -> list[Array]:
        """A graph's outputs, all as stored values. `step` computes each layer in place of `advance`."""
        step = step or (lambda layer, values: self.advance([layer], values))
        values = dict(zip(graph.inputs, inputs, strict=True))
        last_use = {tensor: layer for layer in graph.layers for tensor in layer.operands}
        kept = set(graph.outputs)
        for layer in graph.operations:
            try:
                step(layer, values)
            except Unsupported as error:
                raise type(error)(f"{layer.name}: {error}") from error
            for tensor in layer.operands:
                if last_use[tensor] is layer and tensor not in kept:
                    values.pop(tensor, None)
        return [np.asarray(_read(tensor, values)) for tensor in graph.outputs]


def _read(tensor: Tensor | None, values: Mapping[Tensor, Array]) -> Array | None:
    if tensor is None or (tensor.variable and tensor not in values):
        return None
    if tensor in values:
        return values[tensor]
    if tensor.constant is not None:
        return tensor.data
    if not all(tensor.shape):
        return np.zeros(tensor.shape, numpy_type(tensor.dtype))
    raise Unsupported(f"its input {tensor.name!r} is not known")
