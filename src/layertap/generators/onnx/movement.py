"""Operators that rearrange, join, split or pad."""

from typing import Any

import numpy as np
from onnx import numpy_helper

from layertap.generators.onnx.maker import Maker, case

_LAST = 2**63 - 1


@case("Shape Size NonZero")
def describing(m: Maker) -> Any:
    options = m.since(15, start=[1, -2], end=[-1, 9]) if m.operator == "Shape" else {}
    return m.layer(m.data(m.shape(2), -2, 2), **options)


@case("Reshape")
def reshape(m: Maker) -> Any:
    shape = m.shape()
    return m.layer(m.data(shape), m.setting(m.pick((-1,), (*shape[::-1], 1), (shape[-1], -1), (0, -1))))


@case("Flatten")
def flatten(m: Maker) -> Any:
    shape = m.shape()
    return m.layer(m.data(shape), **m.maybe(axis=[m.any_axis(len(shape)), len(shape)]))


@case("Squeeze Unsqueeze")
def squeeze(m: Maker) -> Any:
    shape = m.shape(2, 5)
    axes = m.any_axes(len(shape))[: len(shape) - 1]
    ones = {axis % len(shape) for axis in axes}
    if m.operator == "Squeeze":
        x = m.data([1 if axis in ones else size for axis, size in enumerate(shape)])
        if m.rarely(4):
            return m.layer(x)
    else:
        x = m.data([size for axis, size in enumerate(shape) if axis not in ones])
    return m.layer(x, axes=axes) if m.opset < 13 else m.layer(x, m.setting(axes))


@case("Transpose")
def transpose(m: Maker) -> Any:
    shape = m.shape(1, 6)
    return m.layer(m.data(shape), perm=m.pick(m.order(len(shape)), m.order(len(shape)), None))


@case("Concat")
def concat(m: Maker) -> Any:
    shape = list(m.shape())
    axis, parts = m.any_axis(len(shape)), [m.data(shape)]
    for _ in range(m.whole(0, 3)):
        shape[axis] = m.whole(1, 3)
        parts.append(m.operand(shape))
    return m.layer(*parts, axis=axis)


@case("Split")
def split(m: Maker) -> Any:
    shape = list(m.shape(longest=33))
    axis, count = m.any_axis(len(shape)), m.whole(1, 3)
    if m.flag():
        sizes = [m.whole(1, 4) for _ in range(count)]
        shape[axis] = sum(sizes)
        if m.opset < 13:
            return m.layer(m.data(shape), split=sizes, axis=axis, outputs=count)
        return m.layer(m.data(shape), m.setting(sizes), axis=axis, outputs=count)
    if m.opset < 18:
        shape[axis] *= count
        return m.layer(m.data(shape), axis=axis, outputs=count)
    # The last part may be smaller.
    shape[axis] = (shape[axis] + 1) * count - m.whole(0, min(1, count - 1))
    return m.layer(m.data(shape), axis=axis, num_outputs=count, outputs=count)


@case("Slice")
def slice_(m: Maker) -> Any:
    shape = [size + 3 for size in m.shape(longest=33)]
    axes, x = m.any_axes(len(shape)), m.data(shape)
    spans = [(0, 3, 1), (1, _LAST, 1), (-3, -1, 1), (-99, 2, 1)]
    spans += [(1, 99, 2), (-1, 0, -1), (3, -_LAST, -2), (99, -99, -1)] * (m.opset >= 10)
    starts, ends, steps = zip(*(m.pick(*spans) for _ in axes), strict=True)
    if m.opset < 10:
        return m.layer(x, starts=starts, ends=ends, axes=axes)
    return m.layer(x, m.setting(starts), m.setting(ends), axes, steps if set(steps) != {1} or m.flag() else None)


@case("Tile")
def tile(m: Maker) -> Any:
    shape = m.shape(longest=33)
    return m.layer(m.data(shape), m.setting([m.whole(1, 3) for _ in shape]))


@case("Expand")
def expand(m: Maker) -> Any:
    shape = m.shape()
    return m.layer(m.data(m.broadcastable(shape)), m.setting([m.pick(size, size, 1) for size in shape]))


@case("Pad")
def pad(m: Maker) -> Any:
    shape, mode = m.shape(), m.pick("constant", "reflect", "edge", *["wrap"] * (m.opset >= 19))
    axes = m.axes(len(shape)) if m.opset >= 18 and m.flag() else None
    sizes = [shape[axis] for axis in axes] if axes else shape
    most = [{"reflect": min(size - 1, 3), "wrap": min(size, 3)}.get(mode, 3) for size in sizes]
    pads = [m.whole(0, each) for each in most * 2]
    if mode == "constant" and sizes[-1] > 1 and m.rarely(4):
        pads[-1] = -1
    x, fill = m.data(shape), m.pick(None, 1.0) if mode == "constant" else None
    if m.opset < 11:
        return m.layer(x, pads=pads, mode=mode, value=fill)
    return m.layer(x, m.setting(pads), fill, axes, mode=mode)


@case("Range")
def arange(m: Maker) -> Any:
    ends = m.pick((0, 9, 2), (7, -3, -3), (-2, 30, 1), (5, 3000, 7))
    start, limit, delta = (np.array(value * (0.25 if m.is_float else 1), m.dtype) for value in ends)
    return m.layer(m.feed(start), limit, delta)


@case("ConstantOfShape", slot=1)
def constant_of_shape(m: Maker) -> Any:
    return m.layer(m.feed(np.array(m.shape(), np.int64)), value=numpy_helper.from_array(m.values((1,))))


@case("EyeLike")
def eye_like(m: Maker) -> Any:
    return m.layer(m.data(m.shape(2, 2, longest=33)), **m.maybe(k=[1, -2]))


@case("Trilu")
def trilu(m: Maker) -> Any:
    return m.layer(m.data(m.shape(2)), m.pick(None, 1, -1, 9), **m.maybe(upper=[0, 1]))


@case("DepthToSpace SpaceToDepth")
def depth(m: Maker) -> Any:
    block, (batch, channels, height, width) = m.whole(1, 3), m.shape(4, 4, 3, longest=33)
    if m.operator == "SpaceToDepth":
        return m.layer(m.data((batch, channels, height * block, width * block)), blocksize=block)
    x = m.data((batch, channels * block**2, height, width))
    return m.layer(x, blocksize=block, **m.since(11, mode=["CRD", "DCR"]))


@case("ReverseSequence")
def reverse_sequence(m: Maker) -> Any:
    shape, (time, batch) = m.shape(2), m.order(2)
    lengths = m.random.integers(1, shape[time] + 1, shape[batch])
    return m.layer(m.data(shape), m.feed(lengths), time_axis=time, batch_axis=batch)
