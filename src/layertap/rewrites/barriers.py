"""Layers that change no value, and keep a runtime from fusing those around them."""

from layertap.graph import Tensor
from layertap.rewrites.site import Made, Site, rewrite

#: What stands for the cause of any fault that shows only when layers are fused.
FUSED = "when fused"


def _unchanged(site: Site) -> Tensor | None:
    y, *others = site.again(site.inputs)
    return None if others or y.dtype == "bool" else y


@rewrite(80, "is followed by a maximum with itself, which keeps it from being fused", FUSED)
def maximum_barrier(site: Site) -> Made:
    y = _unchanged(site)
    return y and site.add("Max" if site.graph.format == "onnx" else "MAXIMUM", y, y)


@rewrite(82, "is followed by two negations, which keep it from being fused", FUSED)
def negation_barrier(site: Site) -> Made:
    y, operator = _unchanged(site), "Neg" if site.graph.format == "onnx" else "NEG"
    return site.add(operator, site.add(operator, y)) if y and y.is_float else None
