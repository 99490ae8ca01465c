"""Changes to how a model is quantized. The empty scheme is the model as it was shipped."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from layertap.graph import Array, Tensor
from layertap.quantization.anatomy import Anatomy, Group
from layertap.quantization.pairing.units import Unit
from layertap.quantization.storage import Storage
from layertap.results.fix import ChangeKind

#: A layer, and the slot of one of its constants.
Slot = tuple[Unit, int]


@dataclass(frozen=True)
class Weights:
    """A layer's constants are quantized again, from the twin's."""

    #: None keeps their type. At 16 and at 32, which is float, the layer computes in that.
    bits: int | None = None
    per_channel: bool = False


@dataclass(frozen=True)
class Scheme:
    #: Another range, in the same type.
    ranges: Mapping[Group, Storage] = field(default_factory=dict)
    #: Another type: 16 bits or float.
    wide: Mapping[Group, Storage] = field(default_factory=dict)
    #: For wide groups: whether products still read them in their own type, and so stay integer kernels.
    narrow_for_products: Mapping[Group, bool] = field(default_factory=dict)
    weights: Mapping[Unit, Weights] = field(default_factory=dict)
    #: Layers whose bias is quantized again, from the twin's.
    biases: frozenset[Unit] = frozenset()
    #: Constants that are clipped to this magnitude.
    limits: Mapping[Slot, float] = field(default_factory=dict)
    #: Constants are multiplied by these, so that ...
    gains: tuple[tuple[Slot, Array], ...] = ()
    #: ... these groups hold their values divided by a factor for each channel.
    divisors: Mapping[Group, Array] = field(default_factory=dict)
    #: Values below these are masks. They may be clipped, and that is no error.
    masked_below: Mapping[Group, float] = field(default_factory=dict)

    def __or__(self, later: "Scheme") -> "Scheme":
        return Scheme(
            {**self.ranges, **later.ranges},
            {**self.wide, **later.wide},
            {**self.narrow_for_products, **later.narrow_for_products},
            {**self.weights, **later.weights},
            self.biases | later.biases,
            {**self.limits, **later.limits},
            self.gains + later.gains,
            {**self.divisors, **later.divisors},
            {**self.masked_below, **later.masked_below},
        )

    @functools.cached_property
    def edited_units(self) -> set[Unit]:
        """The layers whose constants it changes."""
        slots = [*self.limits, *(slot for slot, _ in self.gains)]
        return {*self.weights, *self.biases, *(unit for unit, _ in slots)}

    @property
    def is_empty(self) -> bool:
        return not (self.ranges or self.wide or self.edited_units)

    def narrow(self, group: Group) -> Storage:
        return self.ranges.get(group, group.storage)

    def storage(self, anatomy: Anatomy, tensor: Tensor, for_product: bool = False) -> Storage:
        group = anatomy.group_of.get(tensor)
        if group is None:
            return anatomy.shipped(tensor)
        if tensor in group.interface or (for_product and self.narrow_for_products.get(group)):
            return self.narrow(group)
        return self.wide.get(group) or self.narrow(group)

    def touches(self, anatomy: Anatomy, unit: Unit) -> bool:
        """Whether the layer must be written again."""
        if unit in self.edited_units:
            return True
        # A bias has the scale of its layer's data, also where ONNX dequantizes that first.
        data = map(anatomy.before_conversions, unit.data) if unit.bias_slot in unit.learned else unit.data
        groups = [anatomy.group_of.get(tensor) for tensor in (*data, *unit.layer.outputs)]
        return any(group in self.ranges or group in self.wide for group in groups if group)


@dataclass(frozen=True, eq=False)
class Edit:
    """One change that is made, or dropped, as a whole."""

    kind: ChangeKind
    scheme: Scheme
    #: What it does, as an order: "Give it 16 bits."
    order: str
    #: The tensors that it is about, or the outputs of the layers.
    tensors: list[Tensor]


def applied(edits: Iterable[Edit]) -> Scheme:
    scheme = Scheme()
    for edit in edits:
        scheme |= edit.scheme
    return scheme
