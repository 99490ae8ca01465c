"""One node with many inputs, most of them optional, which a generator gives to it one by one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layertap.generators.choices import Whole
from layertap.generators.drawing import Drawing
from layertap.generators.onnx.model import Model, node_of
from layertap.graph import Array, limits

#: Gives a node inputs and options, and returns how many outputs it has.
Filler = Callable[["Node"], int]
#: By operator: its filler, and the types that its floats may have.
GENERATORS: dict[str, tuple[Filler, tuple[str, ...]]] = {}


def generates(*operators: str, types: tuple[str, ...] = ("float32", "float16")) -> Callable[[Filler], Filler]:
    def register(filler: Filler) -> Filler:
        GENERATORS.update(dict.fromkeys(operators, (filler, types)))
        return filler

    return register


class Node(Drawing):
    """`operator` has its domain in front, if it has one. `dtype` is the type of its floats."""

    def __init__(self, operator: str, whole: Whole, dtype: str = "float32", filler: Filler | None = None) -> None:
        super().__init__(whole, hard=False)
        #: The type of its data, if that is quantized. Its scales are then float32.
        self.stored = dtype if "int" in dtype else "uint8"
        self.operator, self.dtype, self.opset = operator, np.dtype("float32" if "int" in dtype else dtype), 23
        self.options: dict[str, Any] = {}
        self.inputs: list[str] = []
        self.feeds: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}
        #: The name of an input that the first output is in proportion to, or nearly so.
        self.gain: str | None = None
        #: The slots of outputs that are left out, and of those whose type a runtime can't infer.
        self.omitted_outputs: list[int] = []
        self.typed_outputs: list[int] = []
        count = (filler or GENERATORS[operator][0])(self)
        self.outputs = ["" if slot in self.omitted_outputs else f"y{slot}" for slot in range(count)]

    def pick(self, *options: Any) -> Any:
        return super().pick(*options)

    def chance(self, share: float = 0.5) -> bool:
        return self.flag() if share == 0.5 else self.whole(1, 10) > round(10 * (1 - share))

    def maybe(self, share: float = 0.5, **choices: Sequence[Any]) -> None:
        """Set each of these options, by chance, to one of its values."""
        for name, values in choices.items():
            is_set, value = self.chance(share), self.pick(*values)
            if is_set:
                self.options[name] = value

    def floats(self, *shape: int, size: float = 1.0) -> Array:
        return np.asarray(self.random.normal(0, size, shape)).astype(self.dtype)

    def scales(self, *shape: int, size: float = 0.01) -> Array:
        return np.asarray(size * self.random.uniform(0.5, 1.5, shape)).astype(self.dtype)

    def integers(self, dtype: Any, low: int, high: int, *shape: int) -> Array:
        """From `low` to `high`, both included."""
        return np.asarray(self.random.integers(low, high + 1, shape)).astype(dtype)

    def feed(self, values: Any, gain: bool = False) -> None:
        self._add(self.feeds, values, gain)

    def constant(self, values: Any, gain: bool = False) -> None:
        self._add(self.constants, values, gain)

    def _add(self, kept: dict[str, Array], values: Any, gain: bool) -> None:
        """None leaves an optional input out."""
        name = "" if values is None else f"x{len(self.inputs)}"
        self.inputs.append(name)
        if name:
            kept[name] = np.asarray(values)
            self.gain = name if gain else self.gain

    def model(self) -> Model:
        node = node_of(self.operator, self.inputs, self.outputs, **self.options)
        return Model(
            self.opset, self.feeds, self.constants, [node], {f"y{slot}": self.dtype for slot in self.typed_outputs}
        )

    @property
    def given_outputs(self) -> list[str]:
        return [name for name in self.outputs if name]

    def __repr__(self) -> str:
        given = self.feeds | self.constants
        inputs = {name: given[name].tolist() if given[name].size < 5 else given[name].shape for name in sorted(given)}
        return f"{self.operator} {self.dtype} {self.options} on {inputs}"


def weights_type(node: Node) -> tuple[str, int, int]:
    """The type of quantized weights, with its lowest and highest value."""
    dtype = node.pick("int8", "uint8")
    return dtype, *limits(dtype)
