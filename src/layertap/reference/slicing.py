"""Layers whose weights are too large to widen to float64 at once: a share of their output channels at a time."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.dialects.onnx_qdq import group_of
from layertap.graph import Array, Constant, Layer, Quantization, Tensor
from layertap.graph.pages import release
from layertap.reference.kernel import Exact

MOST_WEIGHTS = 2**22


def axes(layer: Layer) -> tuple[int, int] | None:
    """The axis of output channels in the weights, which are second, and in the output. None if it needs no slicing."""
    weights, options = layer.inputs[1] if len(layer.inputs) > 1 else None, layer.options
    if weights is None or len(weights.shape) < 2 or math.prod(weights.shape) <= MOST_WEIGHTS:
        return None
    match layer.operator:
        case "FULLY_CONNECTED" if options.get("weights_format") == "DEFAULT":
            return 0, -1
        case "CONV_2D" if layer.operands[0].shape[-1:] == weights.shape[-1:]:
            return 0, -1
        case "Conv" if options.get("group", 1) == 1:
            return 0, 1
        case "MatMul" | "Gemm" | "BATCH_MATMUL":
            return -2 if options.get("transB") or options.get("adj_y") else -1, -1
    return None


def slices(layer: Layer, stored: Sequence[Array | None], axis: int) -> Iterator[tuple[Layer, Mapping[Tensor, Array]]]:
    """Layers that each compute some of the channels, with the values of their inputs."""
    weights = np.asarray(stored[1])
    axis, count, group = axis % weights.ndim, weights.shape[axis], group_of(layer)
    step = max(1, MOST_WEIGHTS * count // weights.size)
    blocks = [each.quantization.block for each in layer.inputs[1:2] if each and each.quantization]
    blocks += [
        (via.options.get("block_size") or 1,) * weights.ndim
        for via in (group.dequantizers[1:2] if group else ())
        if via
    ]
    step += -step % math.prod(each[axis] for each in blocks if each)
    for start in range(0, count, step):
        part, values, vias = layer.copy(), dict[Tensor, Array](), [*(group.dequantizers if group else ())]
        for slot, (tensor, array) in enumerate(zip(layer.inputs, stored, strict=True)):
            if tensor is None or array is None:
                continue
            if slot == 1 or (slot == 2 and array.shape[-1:] == (count,)):
                along = axis if slot == 1 else array.ndim - 1
                if vias and (via := vias[slot]):
                    vias[slot] = _dequantizer(via, array.ndim, along, start, step)
                tensor = part.inputs[slot] = replace(tensor, quantization=_scales(tensor, along, start, step))
                array = _cut(array, along, start, step)
            values[tensor] = array
        part.source = group and replace(group, dequantizers=tuple(vias))
        yield part, values
        release(values[part.operands[1]])


def _cut(values: Array, axis: int, start: int, step: int, block: int = 1) -> Array:
    return values[(slice(None),) * axis + (slice(start // block, -(-(start + step) // block)),)]


def _scales(tensor: Tensor, axis: int, start: int, step: int) -> Quantization | None:
    own = tensor.quantization
    if (
        own is None
        or own.per_tensor
        or (not own.block and len(tensor.shape) > 1 and own.axis % len(tensor.shape) != axis)
    ):
        return own
    where = (axis, start, step, own.block[axis]) if own.block else (0, start, step, 1)
    return Quantization(_cut(own.scale, *where), _cut(own.zero_point, *where), own.axis, own.block)


def _dequantizer(via: Layer, rank: int, axis: int, start: int, step: int) -> Layer:
    via, block, same = via.copy(), via.options.get("block_size"), rank == 1 or via.options.get("axis", 1) % rank == axis
    for slot, tensor in enumerate(via.inputs):
        if slot and tensor and (values := np.asarray(tensor.data)).size > 1 and (block or same):
            values = _cut(values, axis if block else 0, start, step, block if block and same else 1)
            via.inputs[slot] = replace(tensor, shape=values.shape, constant=Constant(values))
    return via


def settled(part: Exact, bounded: bool) -> Exact:
    """With its bound computed, so that it holds on to no weights."""
    if not (bounded and part.roundoff):
        return replace(part, roundoff=None, rss=None)
    bound, rss = part.roundoff(), part.rss() if part.rss else None
    return replace(part, roundoff=lambda: bound, rss=None if rss is None else lambda: rss)


def joined(parts: list[Exact], axis: int) -> Exact:
    def along(pieces: Iterable[Any]) -> Array:
        return np.concatenate(
            [np.broadcast_to(piece, part.value.shape) for piece, part in zip(pieces, parts, strict=True)], axis
        )

    whole = replace(parts[0], value=along(part.value for part in parts))
    if whole.roundoff:
        whole.roundoff = lambda: along(part.roundoff and part.roundoff() for part in parts)
    if whole.rss:
        whole.rss = lambda: along(part.rss and part.rss() for part in parts)
    if whole.extra is not None:
        whole.extra = along(part.extra for part in parts)
    return whole
