"""What Circle adds to TFLite's schema: operators with negative codes, and option tables at the end of the union."""

from typing import Any, ClassVar

from flatbuffers import number_types

_NAMES = ("INSTANCE_NORM", "BCQ_FULLY_CONNECTED", "BCQ_GATHER", "GRU", "RMS_NORM", "ROPE", "RUN_MODEL", "ATTENTION")
CIRCLE_OPERATORS = {-2 - position: name for position, name in enumerate(_NAMES)}
CIRCLE_CODES = {name: code for code, name in CIRCLE_OPERATORS.items()}


class CircleTable:
    """A table of scalars that behaves like those of the generated schema."""

    member: ClassVar[int]
    fields: ClassVar[dict[str, Any]]

    def __init__(self, table: Any = None) -> None:
        for slot, (name, kind) in enumerate(self.fields.items()):
            setattr(self, name, kind.py_type(table.GetSlot(4 + 2 * slot, 0, kind) if table else 0))

    def Pack(self, builder: Any) -> int:
        builder.StartObject(len(self.fields))
        for slot, (name, kind) in enumerate(self.fields.items()):
            builder.PrependSlot(kind, slot, getattr(self, name), 0)
        return builder.EndObject()


class _InstanceNorm(CircleTable):
    member = 254
    fields: ClassVar = {"epsilon": number_types.Float32Flags, "fusedActivationFunction": number_types.Int8Flags}


class _RmsNorm(CircleTable):
    member = 250
    fields: ClassVar = {"epsilon": number_types.Float32Flags}


CIRCLE_TABLES: dict[str, type[CircleTable]] = {"INSTANCE_NORM": _InstanceNorm, "RMS_NORM": _RmsNorm}
