"""Draws the shapes, options and values of an ONNX model around one operator."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import defs

from layertap.generators.choices import Whole
from layertap.generators.drawing import Drawing
from layertap.generators.onnx.model import Model, node_of
from layertap.graph import Array

FLOATS = ("float32", "float16", "float64")
INTEGERS = ("int32", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64")
ALL = (*FLOATS, *INTEGERS, "bool")
#: An operator that is newer than this is probed at its first opset.
_OLDEST_OPSET, _NEWEST_OPSET = 7, 24
#: For ONNX Runtime's own operators, and patterns of several.
_USUAL_OPSET = 21

#: Adds its layers to the maker's model, and returns the name of the output, or a list of names.
Recipe = Callable[["Maker"], Any]


@dataclass(frozen=True)
class Definition:
    recipe: Recipe
    types: tuple[str, ...]
    #: The input that has the probe's type.
    slot: int


CASES: dict[str, Definition] = {}


def case(operators: str, types: tuple[str, ...] = ALL, slot: int = 0) -> Callable[[Recipe], Recipe]:
    """Of `types`, an operator of the standard gets those that its schema allows. Patterns are joined by "+"."""

    def register(recipe: Recipe) -> Recipe:
        CASES.update({name.replace("+", " + "): Definition(recipe, types, slot) for name in operators.split()})
        return recipe

    return register


@functools.cache
def opsets(operator: str, dtype: str) -> list[int]:
    """Those in which the operator changed, and takes this type. The newest comes first."""
    if "." in operator or "+" in operator or operator == "SimplifiedLayerNormalization":
        return [_USUAL_OPSET]
    if "Sequence" in operator and operator != "ReverseSequence":
        return [_USUAL_OPSET, 11]
    found = []
    spelled = f"tensor({ {'float32': 'float', 'float64': 'double'}.get(dtype, dtype) })"
    for schema in _schemas().get(operator, ()):
        formal = [*schema.inputs, *schema.outputs][min(CASES[operator].slot, len(schema.inputs))]
        opset = max(schema.since_version, _OLDEST_OPSET)
        if (
            spelled in formal.types
            and not schema.deprecated
            and defs.get_schema(operator, opset).since_version == schema.since_version
        ):
            found.append(opset)
    return sorted((opset for opset in found if opset <= _NEWEST_OPSET), reverse=True) or sorted(found)[:1]


@functools.cache
def _schemas() -> dict[str, list[Any]]:
    by_name: dict[str, list[Any]] = {}
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain:
            by_name.setdefault(schema.name, []).append(schema)
    return by_name


class Maker(Drawing):
    """Tensors go by their names."""

    #: What the layers around the operator need.
    oldest_opset = _OLDEST_OPSET

    def __init__(self, operator: str, whole: Whole, dtype: str) -> None:
        super().__init__(whole, hard=True)
        self.operator, self.dtype = operator, dtype
        versions = opsets(operator, dtype)
        # The newest has the most options, and gets half of the probes.
        self.opset = max(self.oldest_opset, self.pick(*versions[:1] * (len(versions) - 1), *versions))
        self.model, self._count = Model(self.opset), 0
        made = CASES[operator].recipe(self)
        self.outputs: list[str] = made if isinstance(made, list) else [self.finish(made)]

    def finish(self, output: str) -> str:
        """The model's output, given the operator's."""
        return output

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def _name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def feed(self, values: Any) -> str:
        self.model.feeds[name := self._name("x")] = np.asarray(values)
        return name

    def constant(self, values: Any) -> str:
        """Python's integers become int64, and its floats the probe's type."""
        array = np.asarray(values)
        if not isinstance(values, np.ndarray | np.generic):
            array = array.astype(self.dtype if array.dtype.kind == "f" and array.size else np.int64)
        self.model.constants[name := self._name("c")] = array
        return name

    def values(self, shape: Sequence[int], low: float | None = None, high: float | None = None) -> Array:
        """Of the probe's type: between `low` and `high`, or else of any size."""
        if self.dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        if low is not None and high is not None:
            values = np.asarray(self.random.uniform(max(low, 0) if self.dtype[0] == "u" else low, high, shape))
            return np.asarray(values if self.is_float else np.ceil(values)).astype(self.dtype)
        if self.is_float:
            return self.reals(shape, largest=20 if self.dtype == "float16" else 1e4).astype(self.dtype)
        return self.plain_integers(shape, self.dtype)

    def data(self, shape: Sequence[int], low: float | None = None, high: float | None = None) -> str:
        return self.feed(self.values(shape, low, high))

    def operand(self, shape: Sequence[int], low: float | None = None, high: float | None = None) -> str:
        """`data`, or a constant, for which runtimes have other kernels."""
        return self.constant(self.values(shape, low, high)) if self.flag() else self.data(shape, low, high)

    def weights(self, shape: Sequence[int], axis: int = 0) -> str:
        """`axis` counts the output's channels."""
        values = self.random.normal(0, 0.5, shape).astype(self.dtype) if self.is_float else self.values(shape)
        return self.feed(values) if self.rarely(5) else self.constant(values)

    def bias(self, shape: Sequence[int]) -> str | None:
        return self.constant(self.values(shape, -1, 1)) if self.flag() else None

    def setting(self, values: Any) -> str:
        """A shape, an axis or an amount: a constant, or now and then an input, as where a model computes it."""
        array = np.asarray(values, np.int64)
        return self.feed(array) if self.rarely(9) else self.constant(array)

    def maybe(self, **options: Sequence[Any]) -> dict[str, Any]:
        """Each option with one of its values, or left at its default."""
        chosen = {name: self.pick(None, *values) for name, values in options.items()}
        return {name: value for name, value in chosen.items() if value is not None}

    def since(self, opset: int, **options: Sequence[Any]) -> dict[str, Any]:
        """`maybe`, for options that came with that opset."""
        return self.maybe(**options) if self.opset >= opset else {}

    def any_axis(self, rank: int) -> int:
        """Counting from the end came with opset 11."""
        axis = self.whole(0, rank - 1)
        return axis - rank if self.opset >= 11 and self.flag() else axis

    def any_axes(self, rank: int) -> list[int]:
        return [axis if self.opset >= 11 else axis % rank for axis in self.axes(rank)]

    def add(self, operator: str, *inputs: Any, outputs: int | None = None, **options: Any) -> Any:
        """An input is a name, None, or values for a constant. With `outputs`, it returns a list."""
        given = [each if isinstance(each, str) else "" if each is None else self.constant(each) for each in inputs]
        names = [self._name("y") for _ in range(outputs or 1)]
        self.model.nodes.append(node_of(operator, given, names, **options))
        return names if outputs else names[0]

    def layer(self, *inputs: Any, **options: Any) -> Any:
        return self.add(self.operator, *inputs, **options)
