"""What each layer's quantization costs at the outputs, and the fewest layers for a quantizer to leave in float."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from layertap.dialects.onnx_qdq import group_of
from layertap.graph import Layer, Tensor
from layertap.quantization.anatomy import Anatomy
from layertap.quantization.ladder import Ladder
from layertap.quantization.outputs import as_decibels
from layertap.quantization.pairing.units import Unit
from layertap.quantization.scheme import Scheme, Weights
from layertap.quantization.sites import RangeSite, Site, tensors_of
from layertap.quantization.storage import FLOAT
from layertap.quantization.study import Study
from layertap.results.quant import GOAL_DB

#: A quantizer calibrates again, so the list is made for a decibel more than the goal.
_AIM = 0.8
_NAME_THE_NODES = (
    "The twin has nodes without a name, which nodes_to_exclude can't find. Before quantizing, give them the names of "
    'this list: for i, node in enumerate(model.graph.node): node.name = node.name or f"{node.op_type}:0:{i}"'
)


@dataclass
class KeepInFloat:
    names: list[str]
    patterns: list[str] | None
    notes: list[str]


def sensitivities(study: Study) -> dict[Tensor, float]:
    """For each tensor: the worst output's SQNR, if only it and its layer's constants were quantized."""
    by_tensor = defaultdict[Tensor, list[Site]](list)
    for site in study.sites:
        for tensor in tensors_of(site):
            by_tensor[tensor].append(site)
    found: dict[tuple[Site, ...], float] = {}
    for sites in dict.fromkeys(map(tuple, by_tensor.values())):
        sums = study.harm.sums(*(study.source(site, Scheme()) for site in sites))
        found[sites] = study.recording.yardstick.worst_db(sums)
    return {tensor: found[tuple(sites)] for tensor, sites in by_tensor.items()}


def keep_in_float(study: Study) -> KeepInFloat:
    anatomy, harms = study.anatomy, study.harms(study.sites, Scheme(), floor=0.01)
    needs = {site: units for site in harms if (units := _layers_to_spare(anatomy, site))}

    def kept(sites: Sequence[Site]) -> set[Unit]:
        return {unit for site in sites for unit in needs[site]}

    def noise(sites: Sequence[Site]) -> float:
        return study.excess(study.trial(_left_in_float(anatomy, kept(sites))) if sites else study.shipped)

    ladder = Ladder(sorted(needs, key=lambda site: -harms[site] / len(needs[site])), noise)
    spared = ladder.fewest(_AIM)
    chosen = kept(spared)
    layers = [layer for unit in anatomy.units if unit in chosen for layer in anatomy.twins_layers(unit)]
    reached = f"{GOAL_DB + as_decibels(ladder.noise(spared)):.1f} dB"
    notes = [f"The model was edited to keep those layers in float, and then gave {reached}."] if layers else []
    if ladder.noise(spared) > 1:
        notes = [f"No list of layers reaches {GOAL_DB:g} dB: with these in float, the edited model gave {reached}."]
    if anatomy.graph.format == "onnx":
        return KeepInFloat(
            [layer.name for layer in layers], None, notes + [_NAME_THE_NODES] * any(map(_is_unnamed, layers))
        )
    # ai-edge-quantizer searches the names of a layer's outputs, each followed by a semicolon.
    scopes = ("".join(f"{tensor.name};" for tensor in layer.outputs) for layer in layers)
    return KeepInFloat([layer.outputs[0].name for layer in layers], [f"^{re.escape(each)}$" for each in scopes], notes)


def _layers_to_spare(anatomy: Anatomy, site: Site) -> list[Unit]:
    """A quantizer rounds a tensor unless it is told to leave all the layers around it alone."""
    around = anatomy.neighbours(site.group) if isinstance(site, RangeSite) else [site.unit]
    units = [unit for unit in around if not unit.converts]
    is_possible = all(anatomy.twins_layers(unit) and anatomy.can_be_float(unit) for unit in units)
    return units if is_possible else []


def _left_in_float(anatomy: Anatomy, kept: set[Unit]) -> Scheme:
    """What a quantizer makes of such a list."""

    def is_spared(units: list[Unit]) -> bool:
        return bool(kept.intersection(units)) and all(unit in kept or unit.converts for unit in units)

    groups = [group for group in anatomy.groups if is_spared(anatomy.neighbours(group)) and not group.is_frozen]
    return Scheme(wide=dict.fromkeys(groups, FLOAT), weights=dict.fromkeys(kept, Weights(32)))


def _is_unnamed(layer: Layer) -> bool:
    group = group_of(layer)
    node = getattr((group.core if group else layer).source, "node", None)
    return node is not None and not node.name
