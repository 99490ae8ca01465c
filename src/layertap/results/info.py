"""What `info` returns. The fields are the keys of `layertap.info/1`."""

from dataclasses import dataclass, field


@dataclass
class Mistake:
    index: int | None
    operator: str
    tensor: str
    problem: str


@dataclass
class Operand:
    name: str
    dtype: str
    #: None for a dynamic axis.
    shape: list[int | None]
    #: The shape that the file declares, with its placeholders.
    declared_shape: list[int]
    scale: float | None
    zero_point: int | None


@dataclass
class Refusal:
    index: int
    operator: str
    reason: str


@dataclass
class Support:
    backend: str
    installed: bool = True
    #: Why it doesn't run the model as a whole; None if it does.
    reason: str | None = None
    unsupported: list[Refusal] = field(default_factory=list)


@dataclass
class Info:
    model: str
    inputs: list[Operand]
    operations: list[str]
    outputs: list[Operand]
    operands: int
    dynamic: list[Operand]
    subgraphs: int
    other_signatures: list[str]
    settings: dict[str, str]
    support: list[Support]
    mistakes: list[Mistake]
