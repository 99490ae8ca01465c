"""The builder: any TFLite operator, with shapes and types worked out by the reference."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.base.errors import InputError
from layertap.builder.outputs import infer_outputs, sizes_and_dynamic_axes
from layertap.dialects import dialect
from layertap.graph import Array, Constant, Graph, Quantization, Tensor, input_layer, numpy_type, output_layer
from layertap.graph import type_name as name_of_type
from layertap.reference import Evaluator
from layertap.reference.examples import placeholder

_PLAIN_ACTIVATIONS = {
    "relu": "RELU",
    "sigmoid": "LOGISTIC",
    "abs": "ABS",
    "sqrt": "SQRT",
    "square": "SQUARE",
    "hard_swish": "HARD_SWISH",
    "gelu": "GELU",
}
_BOUNDED_RELUS = {(6.0, 0.0): "RELU6", (1.0, -1.0): "RELU_N1_TO_1", (1.0, 0.0): "RELU_0_TO_1"}


class Builder:
    """Builds a TFLite graph, one layer a call. Each call returns the layer's output tensor."""

    def __init__(self, name: str = "main") -> None:
        self._graph = Graph([], name)
        self._names: set[str] = set()
        self._count = 0
        # Each layer is run once, on placeholders, to find the shapes that it gives.
        self._evaluator = Evaluator()
        self._values: dict[Tensor, Array] = {}

    def input(
        self, name: str, shape: Sequence[int | None], dtype: Any = "float32", quantization: Quantization | None = None
    ) -> Tensor:
        """A graph input. None or -1 in `shape` is an axis that each run settles."""
        sizes, dynamic = sizes_and_dynamic_axes(shape)
        tensor = Tensor(self._claim(name), sizes, _type(dtype), quantization, dynamic_axes=dynamic)
        self._graph.layers.append(input_layer(tensor))
        self._values[tensor] = placeholder(tensor)
        return tensor

    def constant(
        self, values: Any, dtype: Any = None, quantization: Quantization | None = None, name: str | None = None
    ) -> Tensor:
        """Stored values. Python numbers become float32 and int32; with `quantization`, floats are quantized."""
        array = np.asarray(values)
        if dtype is None and not isinstance(values, np.ndarray | np.generic):
            dtype = {"f": "float32", "i": "int32"}.get(array.dtype.kind)
        name = self._claim(name or self._fresh("constant"))
        tensor = Tensor(name, array.shape, _type(dtype or array.dtype), quantization)
        quantize = quantization is not None and array.dtype.kind == "f"
        stored = tensor.stored(array) if quantize else array.astype(numpy_type(tensor.dtype))
        return replace(tensor, constant=Constant(stored))

    def variable(
        self, shape: Sequence[int], dtype: Any = "float32", quantization: Quantization | None = None
    ) -> Tensor:
        """The state of a recurrent layer, which starts at zero."""
        return Tensor(self._claim(self._fresh("state")), tuple(shape), _type(dtype), quantization, variable=True)

    def layer(
        self,
        operator: str,
        *inputs: Any,
        name: str | None = None,
        dtype: Any = None,
        quantization: Quantization | None = None,
        shape: Sequence[int | None] | None = None,
        intermediates: Sequence[Tensor] = (),
        **options: Any,
    ) -> Any:
        """Add a layer, and return its output, or a tuple if it hasn't exactly one.

        An input is a tensor, values for a constant, or None where it is optional. Options have the schema's names; a
        body is given as a graph. The output keeps its data input's type and quantization unless you say otherwise;
        `shape` is needed only for an operator that the reference lacks.
        """
        operands = [each if each is None or isinstance(each, Tensor) else self.constant(each) for each in inputs]
        own_name = name or self._fresh(f"{operator}:0", self._count)
        layer = dialect(self._graph).make(operator, operands, own_name, **options)
        layer.index, layer.intermediates = self._count, tuple(intermediates)
        outputs = infer_outputs(layer, self._evaluator, self._values, dtype and _type(dtype), quantization, shape)
        for tensor in outputs:
            self._claim(tensor.name)
        self._graph.layers.append(layer)
        self._count += 1
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def activation(
        self, x: Tensor, function: str, a: float | None = None, b: float | None = None, name: str | None = None
    ) -> Tensor:
        """An activation by Arm NN's name and parameters. It is one layer wherever TFLite has one for it.

        bounded_relu is min(a, max(b, x)), leaky_relu has the slope a, linear is a*x + b, tanh is a*tanh(b*x), and elu
        scales its negative side by a.
        """
        if function in _PLAIN_ACTIVATIONS:
            return self.layer(_PLAIN_ACTIVATIONS[function], x, name=name)
        if function == "leaky_relu":
            return self.layer("LEAKY_RELU", x, alpha=0.01 if a is None else a, name=name)
        if function == "bounded_relu":
            a, b = 6.0 if a is None else a, b or 0.0
            if (a, b) in _BOUNDED_RELUS:
                return self.layer(_BOUNDED_RELUS[a, b], x, name=name)
            return self.layer("MINIMUM", self.layer("MAXIMUM", x, self._like(x, b)), self._like(x, a), name=name)
        a = 1.0 if a is None else a
        if function == "linear":
            return self.layer("ADD", self.layer("MUL", x, self._like(x, a)), self._like(x, b or 0.0), name=name)
        if function == "soft_relu":
            return self.layer("LOG", self.layer("ADD", self.layer("EXP", x), self._like(x, 1.0)), name=name)
        if function == "tanh":
            x = x if b in (None, 1) else self.layer("MUL", x, self._like(x, b))
            y = self.layer("TANH", x, name=name if a == 1 else None)
            return y if a == 1 else self.layer("MUL", y, self._like(y, a), name=name)
        if function == "elu":
            y = self.layer("ELU", x, name=name if a == 1 else None)
            return y if a == 1 else self.layer("LEAKY_RELU", y, alpha=a, name=name)
        known = sorted([*_PLAIN_ACTIVATIONS, "leaky_relu", "bounded_relu", "linear", "soft_relu", "tanh", "elu"])
        raise InputError(f"There is no activation {function!r}. Use one of {', '.join(known)}.")

    def output(self, tensor: Tensor, name: str | None = None) -> None:
        self._graph.layers.append(output_layer(tensor, name))

    def graph(self) -> Graph:
        """The graph so far. Building on leaves it as it is."""
        return self._graph.copy()

    def _like(self, x: Tensor, value: float | None) -> Tensor:
        return self.constant(float(value or 0), x.dtype, x.quantization)

    def _fresh(self, stem: str, number: int | None = None) -> str:
        number = len(self._names) if number is None else number
        while f"{stem}:{number}" in self._names:
            number += 1
        return f"{stem}:{number}"

    def _claim(self, name: str) -> str:
        if name in self._names:
            raise InputError(f"The graph already has a layer or tensor named {name!r}. Choose another name.")
        self._names.add(name)
        return name


def _type(dtype: Any) -> str:
    try:
        name = name_of_type(dtype)
        return name if name in ("int4", "uint4", "int2", "string", "resource") else numpy_type(name).name
    except (TypeError, AttributeError):
        raise InputError(f"There is no element type {dtype!r}. Use one such as 'float32' or 'int8'.") from None
