"""A layer's weights or bias, quantized again from the twin's."""

from collections.abc import Iterator

from layertap.dialects.quantized import weight_axes
from layertap.quantization.anatomy import Anatomy
from layertap.quantization.pairing.units import Unit
from layertap.quantization.scheme import Edit, Scheme, Weights
from layertap.quantization.sites import ConstantSite


def can_be_per_channel(unit: Unit) -> bool:
    """TFLite's kernels for uint8 take one scale only."""
    weights = unit.learned.get(1)
    if weights is None or weights.quantization is None or weights.quantization.block:
        return False
    is_supported = unit.layer.format == "onnx" or weights.dtype != "uint8"
    return is_supported and weight_axes(unit.operator, unit.layer.options, len(weights.shape)) is not None


def better_constants(anatomy: Anatomy, site: ConstantSite) -> Iterator[Edit]:
    unit, tensors = site.unit, site.unit.layer.outputs[:1]
    if not (anatomy.can_rewrite(unit) and anatomy.is_static(unit)):
        return
    if site.kind == "bias":
        order = "Quantize the bias again, with input scale times weight scale, and coarser weights where it won't fit."
        yield Edit("bias", Scheme(biases=frozenset([unit])), order, tensors)
        return
    own = [tensor.quantization for tensor in unit.learned.values() if tensor.quantization]
    if own and not any(each.block for each in own):
        yield Edit("weights", Scheme(weights={unit: Weights()}), "Quantize the weights again.", tensors)
    if can_be_per_channel(unit) and own[0].per_tensor:
        scheme = Scheme(weights={unit: Weights(per_channel=True)})
        yield Edit("weights", scheme, "Quantize the weights per channel.", tensors)
