"""Which of a model's tensors a dump's item is: by name, by index, or by a runtime's naming rules."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from layertap.base import textfiles
from layertap.base.errors import InputError
from layertap.dialects import constant_layers, dialect
from layertap.dumps.recording import Item
from layertap.graph import Graph, Layer, Tensor, ancestors

# Arm NN's own layers, which hold no tensor of the model.
_ARMNN_INSERTED = (
    "Constant:",
    "Reshape_for:",
    "moved_up-",
    "convert_",
    "[ ",
    "StandIn:",
    "Add:constant_of_",
    "Add:reshapeOf",
)
_ARMNN_OPERATOR = re.compile(r"[A-Z][A-Za-z0-9]*(?::[A-Z][A-Z0-9_]*)?:(?:(\d+):)?(\d+)(:[A-Z][A-Z0-9_]*)?")
#: What Arm NN's delegate calls a fused activation, with its operator's number.
_ARMNN_ACTIVATIONS = ("ReLu:", "BoundedReLu:", "TanH:", "Sigmoid:")
_BY_INDEX = re.compile(r"(?:s\d+_)?(layer|op|operator|node|tensor|output|out|input)?_?(\d+)(?:_([a-z_0-9]+))?")


def normal_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_").removesuffix("_native")


def inner_tensors(graph: Graph) -> list[Tensor]:
    """The tensors that can be added to a graph's outputs, in the order in which layertap adds them."""
    folded, outputs = constant_layers(graph), set(graph.outputs)
    computed = (tensor for layer in graph.operations if layer not in folded for tensor in layer.outputs)
    return [tensor for tensor in computed if dialect(graph).can_tap(tensor) and tensor not in outputs]


def read_map(path: Path) -> dict[str, str | None]:
    """A JSON object, or lines of a dump's name and a tensor's. `-` or null leaves an item out."""
    lines = [line.strip() for line in textfiles.lines(path)]
    if "".join(lines).startswith("{"):
        pairs = textfiles.read_json(path).items()
    else:
        pairs = [_pair(line, path) for line in lines if line and line[0] != "#"]
    return {name: None if target in ("-", None) else str(target) for name, target in pairs}


def _pair(line: str, path: Path) -> list[str]:
    # Names may hold any of these themselves, so the first that gives two parts counts.
    for separator in (r"\t+", "->", "=", ",", ";", r"\s+"):
        if len(parts := re.split(separator, line)) == 2:
            return [part.strip().strip('"') for part in parts]
    raise InputError(f"{path}: {line!r} is not a dump's name and a tensor's. Write DUMP_NAME=TENSOR.")


class Names:
    def __init__(self, graph: Graph, mapping: Mapping[str, str | None] | None = None) -> None:
        self._graph, self._mapping = graph, mapping or {}
        #: Whether positions go by the tensors' numbers in the file, and not by the model's own order.
        self.by_tensor_index = False
        self._producers = graph.producers()
        self._exact = {tensor.name: tensor for tensor in self._producers} | graph.named_outputs()
        self._exact |= {alias: self._exact[name] for alias, name in graph.aliases.items() if alias not in self._exact}
        self._layers = {layer.name: layer for layer in graph.operations}
        self._by_index = {layer.index: layer for layer in graph.operations}
        counts = Counter(map(normal_name, self._exact))
        self._loose = {
            normal_name(name): tensor for name, tensor in self._exact.items() if counts[normal_name(name)] == 1
        }
        self._declared = (
            getattr(graph.origin, "tensors", {graph.index: []})[graph.index] if graph.format == "tflite" else []
        )
        for name, target in self._mapping.items():
            if target is not None and target not in self._exact:
                raise InputError(
                    f"The map sends {name!r} to {target!r}, but the model has no such tensor. Mend the map."
                )

    def size(self, text: str) -> int | None:
        """The number of elements of the tensor that a log line names."""
        tensor = self._named(text) or self._indexed(text, None) or self._in_words(text)
        return None if tensor is None else max(1, math.prod(tensor.shape))

    def resolve(self, items: Sequence[Item]) -> tuple[dict[Tensor, Item], list[str]]:
        """The items by tensor, and the names of those that match none."""
        self._outputs = self._positional(items)
        numbers = self._bare_numbers(items)
        found: dict[Tensor, Item] = {}
        unmatched = []
        for item in items:
            tensor, known = self._find(item, items, numbers)
            if tensor is not None and tensor not in found:
                found[tensor] = item
            elif tensor is not None and item.file and item.file != found[tensor].file and item.slot is None:
                found[tensor] = replace(found[tensor], rivals=(*found[tensor].rivals, item))
            elif tensor is None and not (known or item.damaged):
                unmatched.append(item.name)
        for tensor in self._moved(items):
            found.pop(tensor, None)
        if (
            not found
            and len(items) == 1 == len(self._graph.outputs)
            and items[0].slot is None
            and items[0].tensor_index is None
            and not items[0].last
        ):
            # A lone file, whatever it is called, is the model's only output.
            return {self._graph.outputs[0]: items[0]}, []
        return found, unmatched

    def _find(self, item: Item, items: Sequence[Item], numbers: Sequence[Tensor | None]) -> tuple[Tensor | None, bool]:
        """The tensor, and whether it is known that there is none."""
        name = item.name
        if name in self._mapping:
            return self._exact.get(self._mapping[name] or ""), True
        if item.position is not None:
            side = self._graph.inputs if item.side == "input" else self._outputs
            places = {tensor: place for place, tensor in enumerate(self._declared) if self.by_tensor_index}
            return _at(sorted(side, key=lambda tensor: places.get(tensor, 0)), item.position), False
        if item.tensor_index is not None:
            tensor = _at(self._declared, item.tensor_index)
            return (tensor if tensor in self._producers else None), False
        if item.slot is not None:
            return self._armnn(name, item.slot, items)
        if name.isdecimal() and name not in self._exact:
            return _at(numbers, int(name)), False
        return self._named(name) or self._indexed(name, self._outputs) or self._in_words(name), False

    def _named(self, name: str) -> Tensor | None:
        name = self._mapping.get(name) or name
        layer = self._layers.get(name)
        return self._exact.get(name) or (_at(layer.outputs, 0) if layer else self._loose.get(normal_name(name)))

    def _in_words(self, text: str) -> Tensor | None:
        """A log line has more than the name: a tag, a C declaration, a shape."""
        words = [
            word.rstrip(":")
            for word in re.split(r"[\s\[\]()='\"*]+", text)
            if word and not word.rstrip(":").isdecimal()
        ]
        found = [
            tensor for word in words if word != text and (tensor := self._named(word) or self._indexed(word, None))
        ]
        numbered = re.search(r"(?i)\b(?:layer|op|node|tensor|output|input) *#?\d+\b", text)
        by_number = self._indexed(numbered[0], None) if numbered and numbered[0] != text else None
        # "input" and "output" may be tensors' names, and are also plain words.
        return next((tensor for tensor in found if tensor.name not in ("input", "output")), by_number or _at(found, 0))

    def _indexed(self, name: str, outputs: Sequence[Tensor] | None) -> Tensor | None:
        """Such as layer_7, 7_CONV_2D, tensor12 or output_0."""
        found = _BY_INDEX.fullmatch(normal_name(name))
        if found is None:
            return None
        kind, index, rest = found[1], int(found[2]), found[3]
        if kind == "tensor":
            return tensor if (tensor := _at(self._declared, index)) in self._producers else None
        if kind in ("input", "output", "out"):
            everything = [*self._graph.outputs, *inner_tensors(self._graph)] if outputs is None else outputs
            return _at(self._graph.inputs if kind == "input" else everything, index)
        layer = self._by_index.get(index)
        agrees = layer and (rest == normal_name(layer.operator) if rest else kind)
        return _at(layer.outputs, 0) if layer and agrees else None

    def _positional(self, items: Sequence[Item]) -> list[Tensor]:
        """The model's outputs; or, if the dump has one for every tensor, those of the fully instrumented model."""
        count = sum(
            (item.side == "output" and item.position is not None)
            or bool(re.fullmatch(r"(?i)(out(put)?[_ ]?)?\d+", item.name))
            for item in items
        )
        for graph in (dialect(self._graph).grouped(self._graph), self._graph):
            if count == len(everything := [*graph.outputs, *inner_tensors(graph)]):
                return everything
        return self._graph.outputs

    def _bare_numbers(self, items: Sequence[Item]) -> Sequence[Tensor | None]:
        """A file called 7 may be an output, a layer or a tensor. Take the reading under which every size fits."""
        numbered = {
            int(item.name): item
            for item in items
            if item.name.isdecimal() and item.name not in (*self._exact, *self._mapping)
        }
        by_layer = [
            _at(self._by_index[i].outputs, 0) if i in self._by_index else None for i in range(len(self._graph.layers))
        ]
        by_tensor = [tensor if tensor in self._producers else None for tensor in self._declared]
        for reading in (self._outputs, by_layer, by_tensor) if numbered else ():
            pairs = [(_at(reading, number), item) for number, item in numbered.items()]
            if all(tensor and (tensor.dynamic_axes or _size_fits(tensor, item)) for tensor, item in pairs):
                return reading
        return self._outputs if len(numbered) == len(self._outputs) else []

    def _armnn(self, name: str, slot: int, items: Sequence[Item]) -> tuple[Tensor | None, bool]:
        if name in self._exact and name not in self._layers:
            return self._exact[name], True
        if not name and len(self._graph.inputs) == 1 and not items[0].name and len(items) > 1:
            # Its delegate gives an input no name.
            return self._graph.inputs[0], True
        if name.startswith(_ARMNN_INSERTED):
            return None, True
        # A fused layer holds what its first part would; any other rewrite, what its last part would.
        name = name.removeprefix("fused-").partition("-into-")[0] if name.startswith("fused-") else name
        name = re.split("-into-|-with-", name)[-1].replace("as_reshape-", "") if name not in self._layers else name
        if layer := self._layers.get(name):
            return _at(self._absorbing(layer, items).outputs, slot), False
        found = _ARMNN_OPERATOR.fullmatch(name)
        layer = (
            self._by_index.get(int(found[2]))
            if found and int(found[1] or self._graph.index) == self._graph.index
            else None
        )
        if not (found and layer):
            return None, False
        is_activation = found[3] or name.startswith(_ARMNN_ACTIVATIONS)
        if layer.options.get("fused_activation_function", "NONE") != "NONE" and not is_activation:
            # The value before the activation, which is no tensor of the model.
            return None, True
        return _at(layer.outputs, slot), False

    def _absorbing(self, layer: Layer, items: Sequence[Item]) -> Layer:
        """Arm NN's ONNX parser makes one layer of a MatMul and its Add, under the MatMul's name."""
        readers = self._graph.consumers()[layer.outputs[0]] if layer.operator == "MatMul" else []
        alone = (
            len(readers) == 1 and readers[0].operator == "Add" and all(item.name != readers[0].name for item in items)
        )
        return readers[0] if alone else layer

    def _moved(self, items: Sequence[Item]) -> list[Tensor]:
        """The layers that Arm NN has moved a permute past keep their names, but their values are permuted."""
        indices = {int(found[1]) for item in items if (found := re.match(r"(?:moved_up-)+\w+:\d+:(\d+)", item.name))}
        starts = [
            tensor for index in indices if index in self._by_index for tensor in self._by_index[index].operands[:1]
        ]
        passed = ancestors(
            starts, self._producers, lambda tensor: not dialect(self._graph).is_elementwise(self._producers[tensor])
        )
        return [tensor for layer in passed for tensor in layer.outputs]


def _at(tensors: Sequence[Tensor | None], position: int) -> Tensor | None:
    return tensors[position] if position < len(tensors) else None


def _size_fits(tensor: Tensor, item: Item) -> bool:
    count = math.prod(tensor.shape)
    return item.values.size in ((count, 2 * count, 4 * count, 8 * count) if item.kind in ("bytes", "hex") else (count,))
