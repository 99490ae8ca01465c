"""More bits for a site: 16, or float. These edits cost speed or size, so each comes with its price."""

import heapq
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from layertap.dialects.quantized import is_product_operator
from layertap.quantization.anatomy import Group
from layertap.quantization.constants import sixteen_bits
from layertap.quantization.means.ranges import ROOM_AT_16
from layertap.quantization.means.weights import can_be_per_channel
from layertap.quantization.pairing.units import Unit
from layertap.quantization.scheme import Edit, Scheme, Weights
from layertap.quantization.sites import Float16Site, RangeSite, Site
from layertap.quantization.storage import FLOAT, Storage
from layertap.quantization.study import Study
from layertap.results.fix import ChangeKind

#: Any edit costs 1. These are the further prices of a product that leaves its 8-bit kernel, and of doubling the file.
_PRODUCT_PRICE, _SIZE_PRICE = 6.0, 400.0
#: A TFLite model with a float layer needs a processor that has floats.
_FLOAT_PRICE = 3.0
#: The share of a site's harm that is left at 16 bits, where the steps are 128 times as fine.
_LEFT_AT_16 = 128.0**-2
#: Weights of more bytes than this count for the file's size.
_LARGE = 4096


@dataclass(frozen=True)
class Offer:
    edit: Edit
    price: float
    #: The site's harm after it.
    harm: float


class Widening:
    def __init__(self, study: Study, scheme: Scheme, harms: Mapping[Site, float], integer_only: bool) -> None:
        """`harms` are those under `scheme`."""
        self._study, self._scheme, self._harms, self._integer_only = study, scheme, harms, integer_only
        self._is_tflite = study.anatomy.graph.format == "tflite"
        self._bytes = sum(map(_bytes, study.anatomy.units)) or 1

    def offers(self, site: Site) -> list[Offer]:
        """From the cheapest to the most thorough."""
        if isinstance(site, Float16Site):
            return []
        return list(self._for_group(site) if isinstance(site, RangeSite) else self._for_layer(site, site.unit))

    def ranked(self) -> list[tuple[Edit, float]]:
        """All offers, each with the harm that it takes away, by that gain over its price."""
        order, queue, found = itertools.count(), list[tuple[float, int, Site, Offer, float]](), []
        offers = {site: self.offers(site) for site, harm in self._harms.items() if harm > 0}

        def push_next(site: Site, harm: float, paid: float) -> None:
            better = [offer for offer in offers[site] if offer.harm < harm]
            worth = [(harm - offer.harm) / max(offer.price - paid, 1) for offer in better]
            if better:
                offer = better[worth.index(max(worth))]
                heapq.heappush(queue, (-max(worth), next(order), site, offer, harm - offer.harm))

        for site in offers:
            push_next(site, self._harms[site], 0)
        while queue:
            _, _, site, offer, gain = heapq.heappop(queue)
            found.append((offer.edit, gain))
            push_next(site, offer.harm, offer.price)
        return found

    def _storages(self, group: Group) -> Iterator[tuple[Storage, str]]:
        """ONNX Runtime computes 16-bit layers in float anyway."""
        if group.storage.bits < 16 and (self._is_tflite or self._integer_only):
            room = 1 if group in self._scheme.masked_below else ROOM_AT_16
            low, high = self._study.ends(group, self._scheme)
            yield (
                sixteen_bits(self._study.anatomy, group.tensors[0], room * low, room * high),
                "Give its output 16 bits",
            )
        if not self._integer_only:
            yield FLOAT, "Keep its output in float"

    def _for_group(self, site: RangeSite) -> Iterator[Offer]:
        anatomy, group = self._study.anatomy, site.group
        if group.is_frozen or group.tensors == group.interface:
            return
        readers = {unit for unit, _ in anatomy.product_readers(group)}
        makers = {anatomy.maker[tensor] for tensor in group.tensors if tensor in anatomy.maker}
        # ONNX Runtime's integer products can give floats. TFLite's can't.
        written = sum(
            is_product_operator(unit.operator) for unit in makers if self._is_tflite or unit.operator == "Conv"
        )
        has_other_readers = any(unit not in readers | makers for unit in anatomy.neighbours(group))
        for storage, words in self._storages(group):
            kind: ChangeKind = "float" if storage == FLOAT else "16 bits"
            factor = _FLOAT_PRICE if storage == FLOAT and self._is_tflite else 1
            for is_narrow in (True, False) if readers and has_other_readers else (False,):
                scheme = Scheme(wide={group: storage}, narrow_for_products={group: is_narrow})
                order = f"{words}, but for the products that read it." if is_narrow else f"{words}."
                if is_narrow or group.interface:
                    harm = self._study.joint_harm([site], self._scheme | scheme)
                else:
                    harm = 0.0 if storage == FLOAT else _LEFT_AT_16 * self._harms[site]
                price = factor * (1 + _PRODUCT_PRICE * (written + len(readers) * (not is_narrow)))
                yield Offer(Edit(kind, scheme, order, group.entries), price, harm)

    def _for_layer(self, site: Site, unit: Unit) -> Iterator[Offer]:
        anatomy = self._study.anatomy
        is_static = anatomy.is_static(unit)
        if not anatomy.can_be_float(unit):
            return
        bits = min((Storage.of(tensor).bits for tensor in unit.learned.values()), default=8)
        is_product = is_product_operator(unit.operator)
        # In ONNX, 16 bits only keep large weights small. TFLite has no kernel for them.
        wants_16 = not is_product if self._is_tflite else self._integer_only or _bytes(unit) > _LARGE
        wider = {
            8: is_static and bits < 8,
            16: is_static and bits < 16 and wants_16,
            32: not self._integer_only,
        }
        for width in (each for each, is_possible in wider.items() if is_possible):
            scheme = Scheme(weights={unit: Weights(width, per_channel=width == 8 and can_be_per_channel(unit))})
            price = 1 + _SIZE_PRICE * _bytes(unit) * (width / bits - 1) / self._bytes
            price += _PRODUCT_PRICE * (is_product and width > 8)
            if width == 32:
                edit = Edit("float", scheme, "Keep the layer and its weights in float.", unit.layer.outputs[:1])
                yield Offer(edit, price * (_FLOAT_PRICE if self._is_tflite else 1), 0.0)
            else:
                edit = Edit(
                    "8 bits" if width == 8 else "16 bits",
                    scheme,
                    f"Give its weights {width} bits.",
                    unit.layer.outputs[:1],
                )
                yield Offer(edit, price, self._study.joint_harm([site], self._scheme | scheme))


def _bytes(unit: Unit) -> float:
    return sum(math.prod(tensor.shape) * Storage.of(tensor).bits / 8 for tensor in unit.learned.values())
