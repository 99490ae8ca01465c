"""Running layers in exact arithmetic: one alone, a region, or a whole graph."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from layertap.dialects.quantized import data_of, rounds_data_to_8_bits
from layertap.graph import Array, Graph, Layer, Tensor, numpy_type
from layertap.graph.pages import release
from layertap.reference import sizes, slicing
from layertap.reference.allowance import DYNAMIC_RANGE, FLOAT32, PRECISIONS, Precision, computing_in
from layertap.reference.expected import Expected
from layertap.reference.kernel import Call, Exact, State, Unknown, Unsupported
from layertap.reference.tables import table

Step = Callable[[Layer, dict[Tensor, Array]], None]
# How NumPy refuses shapes and indices, which are bad when an earlier layer went wrong, or when the model is invalid.
_BAD_OPERANDS = (ValueError, IndexError, ZeroDivisionError, OverflowError, MemoryError)
# What a missing operand, or an option of another type, leads to. So does a mistake in a kernel, and the user is told.
_MALFORMED = (KeyError, StopIteration, AssertionError, TypeError, AttributeError)


@dataclass
class Evaluator:
    """Computes each layer in float64 and rounds it to its tensor's type; with `noise`, as some healthy kernel might."""

    state: State = field(default_factory=dict)
    #: What float32 layers are computed in.
    precision: Precision = FLOAT32
    noise: "np.random.Generator | None" = None
    strength: float = 1.0
    #: Whether quantized layers are computed in `precision` too, as GPUs do.
    quantized_too: bool = False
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
            with np.errstate(all="ignore"), computing_in(self._precision_of_layer(layer)):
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
        except _MALFORMED as error:
            reason = f"its operands don't fit {layer.operator}, or this is a bug in layertap ({error!r})"
            raise Unsupported(reason) from error
        expected = []
        for tensor, exact in zip(layer.outputs, results, strict=False):
            if tensor.is_numeric and np.asarray(exact.value).dtype.kind in "OSU":
                raise Unsupported(f"{layer.operator} gives no numbers for {tensor.name!r}")
            if kernel.gives_stored:
                exact.value = tensor.real(exact.value)
            if kernel.moves and tensor.quantization and _keeps_its_steps(layer, tensor, exact):
                exact.steps = 0.0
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
            plain_8_bits = layer.outputs[0].dtype in ("int8", "uint8") and not self.precision.is_short
            parts.append(slicing.settled(part, bounded=self.bounds and not plain_8_bits))
        return slicing.joined(parts, output_axis)

    def operands(self, layer: Layer, values: Mapping[Tensor, Array]) -> list[Array | None]:
        """The layer's inputs as its kernel gets them."""
        kernel = table(layer.format).find(layer)
        if kernel is None:
            raise Unknown(f"the reference has no {layer.operator}")
        return table(layer.format).prepare(kernel, Call(layer, [_read(each, values) for each in layer.inputs], self))

    def precision_of(self, tensor: Tensor) -> Precision:
        own = PRECISIONS.get(tensor.dtype, FLOAT32)
        if tensor.dtype == "float32" or self.precision.name == own.name:
            return self.precision
        return self.precision if tensor.quantization and self.quantized_too else own

    def _precision_of_layer(self, layer: Layer) -> Precision:
        return self.precision_of(layer.outputs[0]) if layer.outputs else self.precision

    def advance(self, layers: Iterable[Layer], values: MutableMapping[Tensor, Array]) -> None:
        """Run `layers` in order, adding what they give to `values`."""
        for layer in layers:
            if self.noise is None:
                for result in self.expect(layer, values):
                    values[result.tensor] = result.stored
            else:
                given = ChainMap(self._with_coarse_data(layer, values, self.noise), values)
                for result in self.expect(layer, given):
                    values[result.tensor] = result.disturbed(self.noise, self.strength)

    def _with_coarse_data(
        self, layer: Layer, values: Mapping[Tensor, Array], noise: "np.random.Generator"
    ) -> dict[Tensor, Array]:
        """The layer's data as a kernel that rounds it to 8 bits might see it, if this one may."""
        if not (rounds_data_to_8_bits(layer) and (data := data_of(layer)) in values):
            return {}
        stored = values[data].astype(np.float64)
        zero = data.quantization.spread(stored.shape)[1] if data.quantization else 0.0
        reach = DYNAMIC_RANGE * np.abs(stored - zero).max(initial=0) * self.strength
        return {data: stored + reach * noise.uniform(-1, 1, stored.shape)}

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


def _keeps_its_steps(layer: Layer, output: Tensor, exact: Exact) -> bool:
    """Whether a layer that moves or picks values has nothing to rescale and nothing to round."""
    if any(tensor.quantization not in (None, output.quantization) for tensor in layer.operands):
        return False
    if any(tensor.is_float and not tensor.constant for tensor in layer.operands):
        return False
    steps = output.steps(np.asarray(exact.value))
    return bool(np.abs(steps - np.rint(steps)).max(initial=0) < 1e-6)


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
