"""The places where a quantized model loses something, and the error that each makes under a scheme."""

import contextlib
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from layertap.dialects.quantized import rounds_data_to_8_bits
from layertap.graph import Array, Constant, Tensor
from layertap.quantization.anatomy import Anatomy, Group
from layertap.quantization.constants import constants, gain
from layertap.quantization.harm import Source
from layertap.quantization.injection import Errors, Place
from layertap.quantization.pairing.pair import Point, Values, comparable
from layertap.quantization.pairing.units import Unit, real_values
from layertap.quantization.scheme import Scheme
from layertap.quantization.storage import Storage, covering
from layertap.reference import Evaluator, Unsupported


@dataclass(frozen=True)
class RangeSite:
    """The rounding and clipping of a group of tensors."""

    group: Group


@dataclass(frozen=True)
class ConstantSite:
    """What a layer's weights, or its bias, lack of the twin's."""

    unit: Unit
    kind: Literal["weights", "bias"]


@dataclass(frozen=True)
class DynamicSite:
    """A product that rounds its data to 8 bits, over the range that each sample has."""

    unit: Unit


@dataclass(frozen=True)
class Float16Site:
    """The rounding, overflow and underflow of a float16 tensor."""

    unit: Unit
    tensor: Tensor


Site = RangeSite | ConstantSite | DynamicSite | Float16Site


def _slots(anatomy: Anatomy, unit: Unit) -> dict[str, list[int]]:
    match = anatomy.pair.twins.matches.get(unit) if anatomy.pair.twins else None
    return comparable(Point(unit.layer.outputs[0], unit, match))


def sites(anatomy: Anatomy) -> Iterator[Site]:
    """Those that the twin has a place for, in the order of the layers."""
    seen: set[Group] = set()
    for tensor in (*anatomy.graph.inputs, *anatomy.maker):
        unit, group = anatomy.maker.get(tensor), anatomy.group_of.get(tensor)
        if anatomy.twin_of(tensor) is None:
            continue
        if unit and tensor is unit.layer.outputs[0] and not unit.converts:
            slots = _slots(anatomy, unit)
            for kind in ("weights", "bias"):
                if any(_may_differ(anatomy, unit, slot) for slot in slots[kind]):
                    yield ConstantSite(unit, kind)
            if unit.dynamic or rounds_data_to_8_bits(unit.layer) == "always":
                yield DynamicSite(unit)
        if unit and tensor.dtype == "float16":
            yield Float16Site(unit, tensor)
        if group and group not in seen and not group.is_looked_up:
            seen.add(group)
            yield RangeSite(group)


def _may_differ(anatomy: Anatomy, unit: Unit, slot: int) -> bool:
    assert anatomy.pair.twins
    ours, theirs = unit.learned[slot], anatomy.pair.twins.matches[unit].chain[0].learned[slot]
    return ours.dtype != theirs.dtype or not np.array_equal(np.asarray(ours.data), np.asarray(theirs.data))


def units_of(anatomy: Anatomy, site: Site) -> list[Unit]:
    """The layers that make what the site harms."""
    if isinstance(site, RangeSite):
        return [anatomy.maker[tensor] for tensor in site.group.tensors if tensor in anatomy.maker]
    return [site.unit]


def tensors_of(site: Site) -> list[Tensor]:
    if isinstance(site, RangeSite):
        return site.group.tensors
    return [site.tensor if isinstance(site, Float16Site) else site.unit.layer.outputs[0]]


def product_places(anatomy: Anatomy, group: Group) -> list[tuple[Place, Tensor]]:
    """Where the twin's products read what the group holds, each with the group's tensor."""
    matches = anatomy.pair.twins.matches if anatomy.pair.twins else {}
    return [
        ((theirs, matches[unit].chain[0].layer), tensor)
        for unit, tensor in anatomy.product_readers(group)
        if unit in matches
        for theirs, ours in matches[unit].reads.items()
        if ours is tensor
    ]


def _data_place(anatomy: Anatomy, unit: Unit) -> Place:
    assert anatomy.pair.twins
    head = anatomy.pair.twins.matches[unit].chain[0]
    return head.data[0], head.layer


def places(anatomy: Anatomy, site: Site) -> list[Place]:
    """Wherever the site may put an error, under any scheme."""
    if isinstance(site, DynamicSite):
        return [_data_place(anatomy, site.unit)]
    if not isinstance(site, RangeSite):
        return [(theirs, None) for tensor in tensors_of(site) if (theirs := anatomy.twin_of(tensor))]
    rounded = [*site.group.entries, *site.group.interface]
    own: list[Place] = [(theirs, None) for tensor in rounded if (theirs := anatomy.twin_of(tensor))]
    return own + [place for place, _ in product_places(anatomy, site.group)]


def source(anatomy: Anatomy, site: Site, scheme: Scheme) -> Source:
    if isinstance(site, RangeSite):
        return _range_source(anatomy, site.group, scheme)
    if isinstance(site, ConstantSite):
        if any(unit is site.unit for unit, _ in scheme.limits):
            return lambda *_: {}
        return _constant_source(anatomy, site, scheme)
    is_swapped = site.unit in scheme.weights and scheme.weights[site.unit].bits == 32
    found = [] if is_swapped else places(anatomy, site)

    def errors(_: int, values: Values) -> Errors:
        exact = {place: values[place[0]] for place in found if place[0] in values and values[place[0]].size}
        if isinstance(site, Float16Site):
            return {place: rounding_error(each, Storage("float16")) for place, each in exact.items()}
        return {place: _dynamic_error(each, anatomy.graph.format) for place, each in exact.items()}

    return errors


def rounding_error(exact: Array, storage: Storage, divisors: Array | None = None, floor: float = -np.inf) -> Array:
    kept = storage.rounded(exact) if divisors is None else storage.rounded(exact / divisors) * divisors
    return np.where((exact > floor) & (exact < np.inf), kept - exact, 0)


def _dynamic_error(exact: Array, format: str) -> Array:
    """ONNX takes one range for the tensor. TFLite takes one for each row of a matrix, or each picture."""
    if format == "onnx":
        return rounding_error(exact, covering(float(exact.min()), float(exact.max()), "uint8", symmetric=False))
    rows = exact.reshape(len(exact), -1) if exact.ndim == 4 else exact.reshape(-1, exact.shape[-1])
    errors = [
        rounding_error(row, covering(float(row.min()), float(row.max()), "int8", symmetric=False)) for row in rows
    ]
    return np.reshape(errors, exact.shape)


def _range_source(anatomy: Anatomy, group: Group, scheme: Scheme) -> Source:
    rounded = dict.fromkeys([*group.entries, *(group.interface if group in scheme.wide else ())])
    divisors, floor = scheme.divisors.get(group), scheme.masked_below.get(group, -np.inf)
    twins = {tensor: theirs for tensor in rounded if (theirs := anatomy.twin_of(tensor))}
    storages: list[tuple[Place, Storage]] = [
        ((theirs, None), scheme.storage(anatomy, tensor)) for tensor, theirs in twins.items()
    ]
    if scheme.narrow_for_products.get(group):
        storages += [(place, scheme.narrow(group)) for place, _ in product_places(anatomy, group)]

    def errors(_: int, values: Values) -> Errors:
        known = ((place, storage) for place, storage in storages if storage.quantization and place[0] in values)
        return {place: rounding_error(values[place[0]], storage, divisors, floor) for place, storage in known}

    return errors


def _constant_source(anatomy: Anatomy, site: ConstantSite, scheme: Scheme) -> Source:
    """The twin's layer, with the model's constants in place of its own."""
    assert anatomy.pair.twins
    unit, known = site.unit, dict[int, Errors]()
    match, theirs = anatomy.pair.twins.matches[unit], anatomy.twin_of(unit.layer.outputs[0])

    assert theirs
    fixed = constants(anatomy, scheme, unit)

    def errors(number: int, values: Values) -> Errors:
        if number not in known:
            # Made again for each sample, as all layers' weights in float at once would fill the memory.
            head = match.chain[0].layer.copy()
            for slot in _slots(anatomy, unit)[site.kind]:
                head.inputs[slot] = _as_meant(fixed[slot], gain(scheme, unit, slot))
            layers = anatomy.pair.with_twins_constants([head, *(each.layer for each in match.chain[1:])])
            known[number], found = {}, ChainMap({}, values)
            with contextlib.suppress(Unsupported):
                Evaluator(bounds=False).advance(layers, found)
                known[number] = {
                    (theirs, None): np.where(np.isfinite(values[theirs]), found[theirs] - values[theirs], 0)
                }
        return known[number]

    return errors


def _as_meant(constant: Tensor, gains: Array | None) -> Tensor:
    values = real_values(constant) if gains is None else real_values(constant) / gains
    return replace(
        constant, dtype="float32", quantization=None, constant=Constant(np.asarray(values, np.float32)), source=None
    )
