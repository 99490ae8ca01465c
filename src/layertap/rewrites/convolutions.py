"""Convolutions without the strides, groups or sizes that a kernel gets wrong."""

from dataclasses import replace

import numpy as np

from layertap.graph import Array, Quantization, Tensor
from layertap.rewrites.site import Made, Site, rewrite

_VECTOR = 4


def _pointwise_strides(site: Site) -> tuple[int, int] | None:
    if site.operator not in ("CONV_2D", "DEPTHWISE_CONV_2D") or site.shape(site.inputs[1])[1:3] != (1, 1):
        return None
    strides = site.options["stride_h"], site.options["stride_w"]
    return strides if max(strides) > 1 else None


def _holding(site: Site, weights: Tensor, values: Array) -> Tensor:
    return site.constant(values, weights.dtype, weights.quantization)


def _zero(weights: Tensor) -> int:
    return int(weights.quantization.zero_point.flat[0]) if weights.quantization else 0


@rewrite(15, "gets every cell that its stride picks from a slice", "stride")
def slice_before_pointwise(site: Site) -> Made:
    if not (strides := _pointwise_strides(site)):
        return None
    x = site.inputs[0]
    picked = site.add("STRIDED_SLICE", x, [0] * 4, site.shape(x), [1, *strides, 1], begin_mask=15, end_mask=15)
    return site.again([picked, *site.inputs[1:]], stride_h=1, stride_w=1)


@rewrite(16, "gets every cell that its stride picks from a pool", "stride")
def pool_before_pointwise(site: Site) -> Made:
    if not (strides := _pointwise_strides(site)):
        return None
    picked = site.add("MAX_POOL_2D", site.inputs[0], padding="VALID", stride_h=strides[0], stride_w=strides[1])
    return site.again([picked, *site.inputs[1:]], stride_h=1, stride_w=1)


def _groups(site: Site) -> int:
    if site.operator == "CONV_2D":
        return site.shape(site.inputs[0])[-1] // site.shape(site.inputs[1])[-1]
    return int(site.options.get("group", 1)) if site.operator == "Conv" else 1


def _rows(site: Site, tensor: Tensor | None, rows: slice) -> Tensor | None:
    """Some output channels of the weights or the bias."""
    if tensor is None:
        return None
    scales = tensor.quantization
    if scales and not scales.per_tensor:
        scales = Quantization(scales.scale[rows], scales.zero_point[rows], scales.axis)
    return site.constant(site.value(tensor)[rows], tensor.dtype, scales)


@rewrite(32, "is split into a convolution for each group", "group")
def split_groups(site: Site) -> Made:
    x, weights, bias = site.inputs[:3]
    if (
        site.operator != "CONV_2D"
        or not 1 < (groups := _groups(site)) <= 8
        or not all(each.constant for each in site.layer.operands[1:])
    ):
        return None
    filters, depth, parts = site.shape(weights)[0] // groups, site.shape(weights)[-1], []
    for group in range(groups):
        rows = slice(group * filters, (group + 1) * filters)
        part = site.add("SLICE", x, [0, 0, 0, group * depth], [*site.shape(x)[:3], depth])
        parts += site.again([part, _rows(site, weights, rows), _rows(site, bias, rows)])
    return site.add("CONCATENATION", *parts, axis=3)


@rewrite(42, "has no groups, but zeros for the weights between them", "group")
def dense_groups(site: Site) -> Made:
    weights = site.inputs[1]
    if (groups := _groups(site)) < 2 or not weights.constant:
        return None
    axis = 1 if site.operator == "Conv" else -1
    own = np.moveaxis(site.value(weights), axis, 1)
    filters, depth = len(own) // groups, own.shape[1]
    dense = np.full((len(own), groups * depth, *own.shape[2:]), _zero(weights), own.dtype)
    for group in range(groups):
        rows = slice(group * filters, (group + 1) * filters)
        dense[rows, group * depth : (group + 1) * depth] = own[rows]
    inputs = [site.inputs[0], _holding(site, weights, np.moveaxis(dense, 1, axis)), site.inputs[2]]
    return site.again(inputs, group=None)


@rewrite(34, "has its input channels filled up to whole vectors")
def whole_vectors(site: Site) -> Made:
    if site.operator not in ("Conv", "CONV_2D") or _groups(site) > 1:
        return None
    x, weights, bias = site.inputs[:3]
    axis = 1 if site.operator == "Conv" else 3
    amounts = np.zeros((len(site.shape(x)), 2), int)
    amounts[axis, 1] = -site.shape(x)[axis] % _VECTOR
    if not amounts.any():
        return None

    def padded(tensor: Tensor) -> Tensor:
        if tensor.constant:
            return _holding(site, tensor, np.pad(site.value(tensor), amounts, constant_values=_zero(tensor)))
        return (
            site.add("Pad", tensor, amounts.T.reshape(-1).tolist())
            if axis == 1
            else site.add("PAD", tensor, amounts.tolist())
        )

    return site.again([padded(x), padded(weights), bias])


@rewrite(33, "repeats its input's channels in place of a depth multiplier", "multiplier")
def single_multiplier(site: Site) -> Made:
    if site.operator != "DEPTHWISE_CONV_2D":
        return None
    x, weights, bias = site.inputs[:3]
    channels, filters = site.shape(x)[-1], site.shape(weights)[-1]
    if filters == channels:
        return None
    repeated = site.add("GATHER", x, (np.arange(filters) // (filters // channels)).tolist(), axis=3)
    return site.again([repeated, weights, bias], depth_multiplier=1)


@rewrite(18, "has coarser scales for its smallest channels, whose multipliers then don't underflow", "underflow")
def larger_multipliers(site: Site) -> Made:
    """Such a channel's weights add less than a step, so it can spare their digits."""
    x, weights, bias = site.inputs[:3]
    is_product = site.operator in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
    if not (is_product and x.quantization and weights.quantization and weights.constant and site.output.quantization):
        return None
    own, least = weights.quantization, 2.0**-15 * site.output.quantization.scale[0] / x.quantization.scale[0]
    if own.scale.min() >= least or own.block:
        return None
    scales = Quantization(np.maximum(own.scale, least), own.zero_point, own.axis)
    coarse = replace(weights, quantization=scales, source=None)
    inputs = [x, site.constant(coarse.stored(weights.real(site.value(weights))), weights.dtype, scales), None]
    if bias:
        stored = np.rint(site.value(bias) * own.scale.astype(float) / scales.scale)
        inputs[2] = site.constant(stored, bias.dtype, Quantization(x.quantization.scale * scales.scale))
    return site.again(inputs)


@rewrite(36, "is computed without padding, and then cut to size", "shifted|pad")
def uncropped_transposed(site: Site) -> Made:
    if site.operator != "TRANSPOSE_CONV" or site.options["padding"] != "SAME":
        return None
    shape, weights, x = (site.value(site.inputs[0]).tolist(), *map(site.shape, site.inputs[1:3]))
    strides = site.options["stride_h"], site.options["stride_w"]
    full = [
        max((x[axis] - 1) * stride + weights[axis], shape[axis]) for axis, stride in zip((1, 2), strides, strict=True)
    ]
    (y,) = site.again([site.constant([shape[0], *full, shape[3]]), *site.inputs[1:]], padding="VALID")
    return site.add("SLICE", y, [0, (full[0] - shape[1]) // 2, (full[1] - shape[2]) // 2, 0], shape)


@rewrite(32, "is split into a convolution for each group", "group")
def split_onnx_groups(site: Site) -> Made:
    groups, (x, weights, bias) = site.options.get("group", 1), site.inputs[:3]
    if site.operator.removeprefix("com.microsoft.Fused") not in ("Conv", "ConvTranspose") or site.inputs[3]:
        return None
    if not 1 < groups <= 8 or site.opset < 10:
        return None

    def part(tensor: Tensor | None, axis: int, group: int) -> Tensor | None:
        if tensor is None or tensor.constant:
            return tensor and site.constant(np.split(site.value(tensor), groups, axis)[group], tensor.dtype)
        size = site.shape(tensor)[axis] // groups
        return site.add("Slice", tensor, [group * size], [(group + 1) * size], [axis])

    parts = [[part(x, 1, group), part(weights, 0, group), part(bias, 0, group)] for group in range(groups)]
    return site.add("Concat", *(site.again(each, group=None)[0] for each in parts), axis=1)
