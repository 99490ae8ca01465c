"""A dump as the source: a graph that only describes what was recorded, with its values."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layertap.base.errors import InputError
from layertap.conversion.side import RECORDED, Model, Side
from layertap.dumps.recording import Item
from layertap.graph import Array, Graph, Layer, Tensor, input_layer, output_layer
from layertap.reference import FLOAT32, PRECISIONS

_OUTPUT = re.compile(r"(?i)output[_ ]?\d+")
#: How a plain recording names what went into a module.
_GIVEN = ":in"


def recorded_side(label: str, items: Sequence[Item], converted: Graph, given: Mapping[str, Array]) -> Side:
    """One inference, in the order of its calls. `given` is the inputs, if they are not among the `items`."""
    items = [item for item in items if item.kind == "typed" and item.shaped and not item.damaged]
    inputs = [Item(name, values) for name, values in given.items()] or _inputs(items, converted)
    steps = [item for item in items if item.side != "input" and item.name not in {each.name for each in inputs}]
    if not steps:
        raise InputError(
            f"{label} holds no results with their shapes. Give a model, or an .npz of a run: its inputs, then its "
            "tensors in order, and last output_0 and so on, as layertap.record writes."
        )
    graph = _Described(inputs)
    for item in steps:
        graph.add(item)
    layers = [
        *graph.layers,
        *(output_layer(graph.tensors[item.name], item.name) for item in _outputs(steps, converted)),
    ]
    types = [PRECISIONS.get(str(item.facts.get("computed_in", item.values.dtype.name)), FLOAT32) for item in steps]
    precision = max((FLOAT32, *types), key=lambda each: each.unit)
    return Side(Model(label, Graph(layers, format=RECORDED), recorded_in=precision), graph.values)


def _inputs(items: Sequence[Item], converted: Graph) -> list[Item]:
    names = converted.named_inputs()
    marked = [item for item in items if item.side == "input"]
    named = [item for item in items if item.name in names]
    first_call = next((at for at, item in enumerate(items) if item.name.endswith(_GIVEN)), 0)
    return marked or (named if len(named) == len(names) else list(items[: max(first_call, len(names))]))


def _outputs(steps: Sequence[Item], converted: Graph) -> list[Item]:
    marked = [item for item in steps if item.side == "output" or _OUTPUT.fullmatch(item.name)]
    named = [item for item in steps if item.name in converted.named_outputs()]
    return marked or named or list(steps[-len(converted.outputs) :])


class _Described:
    def __init__(self, inputs: Sequence[Item]) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.values: dict[Tensor, Array] = {}
        self.layers = [input_layer(self._tensor(item)) for item in inputs]
        self._inputs = len(inputs)
        self._unread = list(self.values)

    def _tensor(self, item: Item) -> Tensor:
        tensor = self.tensors[item.name] = Tensor(item.name, item.values.shape, item.values.dtype.name)
        self.values[tensor] = item.values.astype(item.values.dtype.newbyteorder("="), copy=False)
        return tensor

    def add(self, item: Item) -> None:
        is_copy = item.name.endswith(_GIVEN) or _OUTPUT.fullmatch(item.name)
        if is_copy and (same := self._earlier(item.values)):
            self.tensors[item.name] = same
            return
        facts: Mapping[str, Any] = item.facts
        names = facts["reads"] if isinstance(facts.get("reads"), list) else [item.name + _GIVEN]
        # What happened between two modules is not known. It read at least what no module has.
        operands = [self.tensors[name] for name in map(str, names) if name in self.tensors] or self._unread
        self._unread = [tensor for tensor in self._unread if tensor not in operands]
        usual = "module" if item.name + _GIVEN in self.tensors else "code"
        options = facts["options"] if isinstance(facts.get("options"), dict) else {}
        tensor, index = self._tensor(item), len(self.layers) - self._inputs
        name = str(facts.get("module") or item.name)
        operator = str(facts.get("operator", usual))
        self.layers.append(Layer(operator, [*operands], [tensor], options, name, index, format=RECORDED))
        self._unread.append(tensor)

    def _earlier(self, values: Array) -> Tensor | None:
        for tensor, other in reversed(self.values.items()):
            starts_alike = other.shape == values.shape and np.array_equal(other.flat[:8], values.flat[:8])
            if starts_alike and np.array_equal(other, values):
                return tensor
        return None
