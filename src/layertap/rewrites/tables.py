"""A layer that only picks or mixes cells, as a table that the exact reference fills in."""

from dataclasses import replace

import numpy as np

from layertap.graph import Array, Tensor
from layertap.reference import Evaluator
from layertap.reference.tables import table
from layertap.rewrites.site import Made, Site, rewrite

_RESIZES = ("Resize", "Upsample", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
_SAMPLING = "position|nearest|half|corner|antialias|exclude|mode|crop"
#: A table of more indices than this would outweigh most models.
_MOST_INDICES = 2**20


def _on(site: Site, x: Array) -> Array:
    """What the layer gives when its first input holds these real values."""
    layer = site.layer.copy(outputs=[replace(site.output, dtype="float64", quantization=None)])
    operands = [x, *Evaluator().operands(site.layer, site.values)[1:]]
    return np.asarray(Evaluator().expect(layer, site.values, operands=operands)[0].exact.value)


def _weights_by_axis(site: Site) -> dict[int, Array]:
    """For a resize: how much each output cell of an axis takes of each input cell, where that is not one to one."""
    shape, found = site.shape(site.inputs[0]), {}
    # Outside a crop there is a constant, and no cell's share.
    if _on(site, np.zeros(shape)).any():
        return {}
    whole = _on(site, np.ones(shape))
    for axis, size in enumerate(shape):
        cells = np.arange(size).reshape([-1 if each == axis else 1 for each in range(len(shape))])
        if size == whole.shape[axis] and np.allclose(_on(site, cells + np.zeros(shape)), cells * whole):
            continue
        rest = tuple(each for each in range(len(shape)) if each != axis)
        columns = [_on(site, (cells == cell) + np.zeros(shape)).sum(rest) for cell in range(size)]
        found[axis] = np.stack(columns, -1) / np.maximum(whole.sum(rest), 1e-30)[:, None]
    return found


def _gathered(site: Site, x: Tensor, indices: Array, axis: int) -> Tensor:
    return site.add("Gather" if site.graph.format == "onnx" else "GATHER", x, indices.tolist(), axis=axis)


def _mixed(site: Site, x: Tensor, weights: Array, axis: int) -> Tensor:
    """As a product of matrices, between transposes."""
    order = list(range(len(site.shape(x))))
    order[axis], order[-1] = order[-1], order[axis]
    is_onnx = site.graph.format == "onnx"

    def swapped(tensor: Tensor) -> Tensor:
        if order == sorted(order):
            return tensor
        return site.add("Transpose", tensor, perm=tuple(order)) if is_onnx else site.add("TRANSPOSE", tensor, order)

    x = swapped(x)
    if is_onnx:
        return swapped(site.add("MatMul", x, site.constant(weights.T, x.dtype)))
    # A TFLite resize has four axes, and every runtime has a 1x1 convolution with a bias.
    kernel, bias = site.constant(weights[:, None, None], x.dtype), site.filled([len(weights)], 0, x)
    return swapped(site.add("CONV_2D", x, kernel, bias))


def _by_axis(site: Site, may_gather: bool) -> Made:
    if site.operator not in _RESIZES:
        return None
    x = site.inputs[0]
    for axis, weights in _weights_by_axis(site).items():
        if may_gather and np.allclose(weights.max(1), 1) and np.allclose(np.abs(weights).sum(1), 1):
            x = _gathered(site, x, weights.argmax(1), axis)
        elif x.is_float:
            x = _mixed(site, x, weights, axis)
        else:
            return None
    return x if site.layers else None


@rewrite(44, "picks or mixes its cells along each axis by a table", _SAMPLING)
def resize_by_tables(site: Site) -> Made:
    return _by_axis(site, may_gather=True)


@rewrite(45, "is a product with a table along each axis", _SAMPLING)
def resize_by_products(site: Site) -> Made:
    return _by_axis(site, may_gather=False)


@rewrite(56, "is a product with its weights unpacked to floats")
def unpacked_weights(site: Site) -> Made:
    x, bias = site.inputs[0], site.inputs[5]
    if not site.operator.endswith("MatMulNBits") or not all(each.constant for each in site.layer.operands[1:]):
        return None
    depth = site.options["K"]
    weights = _on(site, np.eye(depth)) - _on(site, np.zeros((1, depth)))
    y = site.add("MatMul", x, site.constant(weights, x.dtype))
    return site.add("Add", y, bias) if bias else y


@rewrite(70, "picks its cells by a table of indices", "pads with|offset|mirror")
def as_gather(site: Site) -> Made:
    """For any layer that moves the cells of its first input, and fills in one value."""
    x, kernel = site.inputs[0], table(site.layer.format).find(site.layer)
    has_data = (
        x and not x.constant and len(site.layer.outputs) == 1 and all(each.constant for each in site.layer.operands[1:])
    )
    if not (has_data and kernel and (kernel.moves or site.operator in _RESIZES)) or x.dtype != site.output.dtype:
        return None
    size = site.value(x).size
    cells = np.arange(size).reshape(site.shape(x))
    # With a second numbering that runs backwards, a cell that is filled in stays the same, and a maximum is no move.
    first, second = _on(site, cells * 1.0), _on(site, 2.0 * size - cells)
    if first.shape != second.shape:
        # Its input is a shape, and no data.
        return None
    is_filled = first == second
    if (
        first.size > _MOST_INDICES
        or np.unique(first[is_filled]).size > 1
        or (second[~is_filled] + first[~is_filled] != 2 * size).any()
    ):
        return None
    reshape, concat = ("Reshape", "Concat") if site.graph.format == "onnx" else ("RESHAPE", "CONCATENATION")
    flat = site.add(reshape, x, [size])
    if is_filled.any():
        flat = site.add(concat, flat, site.filled([1], float(first[is_filled][0]), x), axis=0)
    picked = _gathered(site, flat, np.where(is_filled, size, first).astype(int).reshape(-1), 0)
    return site.add(reshape, picked, list(first.shape))


@rewrite(17, "has the ends of its slice counted from the start", "offset")
def slice_without_offset(site: Site) -> Made:
    x, begin, end, strides = site.inputs[:4]
    if site.operator != "STRIDED_SLICE" or not site.options["offset"]:
        return None
    ends = (
        site.constant(site.value(begin) + site.value(end))
        if begin.constant and end.constant
        else site.add("ADD", begin, end)
    )
    return site.again([x, begin, ends, strides], offset=False)


@rewrite(50, "sums its window by a convolution", "window")
def response_by_convolution(site: Site) -> Made:
    x, options = site.inputs[0], site.options
    if site.operator not in ("LOCAL_RESPONSE_NORMALIZATION", "LRN"):
        return None
    shape = site.shape(x)
    channels = shape[1 if site.operator == "LRN" else -1]
    offsets = np.arange(channels)[None] - np.arange(channels)[:, None]
    bias, power = site.filled([channels], options.get("bias", 1.0), x), site.filled((), -options.get("beta", 0.75), x)
    if site.operator == "LRN":
        size = options["size"]
        band = ((offsets >= -((size - 1) // 2)) & (offsets <= size // 2)) * options.get("alpha", 1e-4) / size
        weights = site.constant(band.reshape(channels, channels, *[1] * (len(shape) - 2)), x.dtype)
        return site.add("Mul", x, site.add("Pow", site.add("Conv", site.add("Mul", x, x), weights, bias), power))
    weights = site.constant((np.abs(offsets) <= options["radius"])[:, None, None] * options["alpha"], x.dtype)
    return site.add("MUL", x, site.add("POW", site.add("CONV_2D", site.add("MUL", x, x), weights, bias), power))
