"""Layers and the graph that orders them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from layertap.graph.tensor import Tensor

INPUT, OUTPUT, DEBUG = "Input", "Output", "Debug"
#: All that Arm's compiler gave to the NPU, as one layer. It also reads scratch memory, which has no data.
ETHOS_U = "CUSTOM:ethos-u"
_NO_OPERATIONS = frozenset((INPUT, OUTPUT, DEBUG))


@dataclass(eq=False)
class Layer:
    """One operation, with the operator, options and index that its file gave it."""

    operator: str
    #: None stands for an optional input that is left out.
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    #: Position among its subgraph's operators; None for a layer that layertap added.
    index: int | None = None
    #: Bodies of control flow, by the option that names them.
    subgraphs: dict[str, "Graph"] = field(default_factory=dict, repr=False)
    intermediates: tuple[Tensor, ...] = field(default=(), repr=False)
    #: How many of the last inputs are what its bodies read from around them: constants, and then others.
    captures: tuple[int, int] = (0, 0)
    version: int = 1
    format: str = "tflite"
    source: Any = field(default=None, repr=False)
    #: Set by `optimize`: the number that debug records know the layer by, and the backend that runs it.
    guid: int | None = None
    backend: str | None = None

    @property
    def is_operation(self) -> bool:
        return self.operator not in _NO_OPERATIONS

    @property
    def operands(self) -> list[Tensor]:
        """The inputs that are there."""
        return [tensor for tensor in self.inputs if tensor is not None]

    def rewire(self, substitutes: Mapping[Tensor, Tensor]) -> None:
        """Read each key's substitute instead of it."""
        self.inputs = [tensor and substitutes.get(tensor, tensor) for tensor in self.inputs]

    def copy(self, **changes: Any) -> "Layer":
        # A check copies each layer a dozen times, and `replace` takes five times as long as this.
        copied = Layer(
            self.operator,
            list(self.inputs),
            list(self.outputs),
            dict(self.options),
            self.name,
            self.index,
            self.subgraphs,
            self.intermediates,
            self.captures,
            self.version,
            self.format,
            self.source,
            self.guid,
            self.backend,
        )
        return replace(copied, **changes) if changes else copied


def input_layer(tensor: Tensor, name: str | None = None) -> Layer:
    return Layer(INPUT, [], [tensor], name=name or tensor.name)


def output_layer(tensor: Tensor, name: str | None = None) -> Layer:
    return Layer(OUTPUT, [tensor], [], name=name or tensor.name)


@dataclass(eq=False, repr=False)
class Graph:
    """Layers in the order that they run. Inputs, outputs and debug taps are layers too."""

    layers: list[Layer]
    name: str = "main"
    #: Position among its file's subgraphs.
    index: int = 0
    format: str = "tflite"
    #: Other names for inputs, from the model's signature: alias to input name.
    aliases: dict[str, str] = field(default_factory=dict)
    #: The signatures of the file's other graphs.
    other_entries: list[str] = field(default_factory=list)
    #: Settings that the model's package asks for.
    settings: dict[str, str] = field(default_factory=dict)
    #: The rest of the file that this graph came from; None once the graph stands alone.
    origin: Any = None

    @property
    def inputs(self) -> list[Tensor]:
        return [layer.outputs[0] for layer in self.layers if layer.operator == INPUT]

    @property
    def outputs(self) -> list[Tensor]:
        return [layer.operands[0] for layer in self.layers if layer.operator == OUTPUT]

    @property
    def operations(self) -> list[Layer]:
        """The layers that compute something."""
        return [layer for layer in self.layers if layer.operator not in _NO_OPERATIONS]

    def named_inputs(self) -> dict[str, Tensor]:
        return {layer.name: layer.outputs[0] for layer in self.layers if layer.operator == INPUT}

    def named_outputs(self) -> dict[str, Tensor]:
        return {layer.name: layer.operands[0] for layer in self.layers if layer.operator == OUTPUT}

    def tensors(self) -> list[Tensor]:
        """Every tensor that a layer reads or writes, in order of first use."""
        used = (tensor for layer in self.layers for tensor in (*layer.operands, *layer.outputs, *layer.intermediates))
        return list(dict.fromkeys(used))

    def producers(self) -> dict[Tensor, Layer]:
        return {tensor: layer for layer in self.layers for tensor in layer.outputs}

    def consumers(self) -> dict[Tensor, list[Layer]]:
        users: dict[Tensor, list[Layer]] = defaultdict(list)
        for layer in self.layers:
            for tensor in dict.fromkeys(layer.operands):
                users[tensor].append(layer)
        return users

    def bodies(self) -> list["Graph"]:
        """Every graph that control flow can reach from this one."""
        found, seen = [self], {self}
        for graph in found:
            for body in (body for layer in graph.layers for body in layer.subgraphs.values()):
                if body not in seen:
                    seen.add(body)
                    found.append(body)
        return found[1:]

    def copy(self) -> "Graph":
        """A graph whose layers can be edited without touching this one."""
        return replace(self, layers=[layer.copy() for layer in self.layers])

    def replace_uses(self, substitutes: Mapping[Tensor, Tensor]) -> None:
        """Make every reader of a key read its substitute."""
        for layer in self.layers:
            layer.rewire(substitutes)

    def problem(self) -> str | None:
        """Why the graph can't run in its order, or None if it can."""
        written: set[Tensor] = set()
        later = self.producers()
        for layer in self.layers:
            for tensor in layer.operands:
                if tensor in later and tensor not in written and not tensor.variable:
                    return f"{layer.name} reads {tensor.name!r} before it is computed"
                if (
                    tensor not in later
                    and tensor.constant is None
                    and not tensor.variable
                    and all(tensor.shape)
                    and layer.operator != ETHOS_U
                ):
                    return f"{layer.name} reads {tensor.name!r}, which has no data and which no layer computes"
            written.update(layer.outputs)
        return None

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.operations)} {self.format} operations>"
