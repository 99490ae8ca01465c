"""What a result carries beyond its JSON, so that it can be drawn without the model."""

from dataclasses import dataclass, field
from typing import Any

from layertap.graph import Array


@dataclass
class Block:
    """A layer with its tensors, in plain words."""

    subgraph: int
    #: None for an input.
    index: int | None
    operator: str
    name: str
    options: dict[str, Any]
    #: Tensors by name, each with its type, shape and quantization.
    inputs: dict[str, str]
    outputs: dict[str, str]
    #: For control flow: the number of each body, by its role.
    bodies: dict[str, int] = field(default_factory=dict)


@dataclass
class View:
    """A tensor beside what it should be, made small enough to show."""

    tensor: str
    sample: int
    unit: str
    #: The channels that have maps, worst first, and the largest error in each of all. Empty for one map of the whole.
    channels: list[int]
    peaks: Array
    #: [expected | observed | error, channel, row, column]. A cell stands for the worst element of its block.
    maps: Array
    block: tuple[int, int]
    #: [channel, row, column]: which element of its block that is, row by row. Empty for blocks of one.
    offsets: Array
    #: The columns of a map before it was shrunk; and for one long row that is wrapped, its length, or else 0.
    width: int
    length: int
    value_range: list[float]
    error_peak: float
    #: Of expected and observed over `value_range`, and of the error to `error_peak` either way.
    histograms: list[list[int]]
    #: Position, expected, observed and allowance.
    worst: list[tuple[list[int], float, float, float | None]]
