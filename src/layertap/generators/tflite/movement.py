"""Operators that move data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layertap.generators.tflite.maker import ANY, REAL, Maker, case
from layertap.graph import Array


def i32(values: Any) -> Array:
    return np.asarray(values, np.int32)


@case("SHAPE RANK WHERE", ("float32", "int32"))
def describing(m: Maker) -> Any:
    return m.layer(m.data(m.shape()), **({"out_type": m.pick("int32", "int64")} if m.operator == "SHAPE" else {}))


@case("RESHAPE", ANY)
def reshape(m: Maker) -> Any:
    x = m.data(m.shape())
    shape = m.pick((-1,), (*x.shape[::-1], 1), (x.shape[-1], -1))
    return m.layer(x, m.setting(shape)) if m.flag() else m.layer(x, new_shape=shape)


@case("SQUEEZE", ANY)
def squeeze(m: Maker) -> Any:
    return m.layer(m.data((1, *m.shape(1, 2), 1)), squeeze_dims=m.pick(None, (0,), (-1,), (0, -1)))


@case("EXPAND_DIMS", ANY)
def expand_dims(m: Maker) -> Any:
    x = m.data(m.shape())
    return m.layer(x, m.setting(m.axis(len(x.shape) + 1)))


@case("TRANSPOSE", ANY)
def transpose(m: Maker) -> Any:
    x = m.data(m.shape(1, 5))
    return m.layer(x, m.setting(m.order(len(x.shape))))


@case("CONCATENATION", ANY)
def concatenation(m: Maker) -> Any:
    x = m.data(m.shape())
    axis = m.axis(len(x.shape))
    shapes = [
        np.where(np.arange(len(x.shape)) == axis % len(x.shape), m.whole(1, 3), x.shape) for _ in range(m.whole(1, 3))
    ]
    # Only uint8 may be rescaled on the way.
    others = [m.operand(shape.tolist(), like=None if m.dtype == "uint8" else x) for shape in shapes]
    return m.layer(x, *others, axis=axis)


@case("PACK", ANY)
def pack(m: Maker) -> Any:
    x = m.data(m.shape(0, 3))
    return m.layer(x, *(m.data(x.shape, like=x) for _ in range(m.whole(0, 2))), axis=m.axis(len(x.shape) + 1))


@case("UNPACK", (*REAL, "int32"))
def unpack(m: Maker) -> Any:
    x = m.data(m.shape())
    return m.layer(x, axis=m.axis(len(x.shape)))


@case("SPLIT SPLIT_V", (*REAL, "int32"))
def split(m: Maker) -> Any:
    shape = [size * 3 for size in m.shape(most=3, longest=33)]
    x, axis = m.data(tuple(shape)), m.axis(len(shape))
    if m.operator == "SPLIT":
        return m.layer(axis, x, num_splits=m.pick(1, 3))
    return m.layer(x, m.pick([1, -1], [-1, 1, 1], [2, shape[axis] - 2]), axis)


@case("TILE", ANY)
def tile(m: Maker) -> Any:
    x = m.data(m.shape())
    return m.layer(x, m.setting([m.whole(1, 3) for _ in x.shape]))


@case("BROADCAST_TO", ANY)
def broadcast_to(m: Maker) -> Any:
    shape = m.shape()
    return m.layer(m.data(m.broadcastable(shape)), shape)


@case("BROADCAST_ARGS")
def broadcast_args(m: Maker) -> Any:
    shape = m.shape()
    return m.layer(m.feed(i32(shape)), m.feed(i32(m.broadcastable(shape) or (1,))))


@case("FILL", ("float32", "int8", "int32", "bool"))
def fill(m: Maker) -> Any:
    return m.layer(m.shape(), m.data(()))


@case("RANGE", ("float32", "int32"))
def arange(m: Maker) -> Any:
    ends = m.pick((0, 9, 2), (7, -3, -3), (-2, 30, 1))
    start, limit, delta = (np.array(value * (0.3 if m.dtype == "float32" else 1), m.dtype) for value in ends)
    return m.layer(m.feed(start), limit, delta)


@case("REVERSE_V2", ANY)
def reverse(m: Maker) -> Any:
    x = m.data(m.shape())
    first = m.whole(0, len(x.shape) - 1)
    return m.layer(x, list(range(first, m.whole(first + 1, len(x.shape)))))


@case("REVERSE_SEQUENCE", ("float32", "int32"))
def reverse_sequence(m: Maker) -> Any:
    x = m.data(m.shape(2))
    batch, sequence = m.random.permutation(len(x.shape))[:2].tolist()
    lengths = i32(m.random.integers(1, x.shape[sequence] + 1, x.shape[batch]))
    return m.layer(x, lengths, batch_dim=batch, seq_dim=sequence)


@case("PAD PADV2", ANY)
def pad(m: Maker) -> Any:
    x = m.data(m.shape())
    amounts = [[m.whole(0, 2), m.whole(0, 2)] for _ in x.shape]
    return m.layer(x, m.setting(amounts), *([m.scalar(x)] if m.operator == "PADV2" else []))


@case("MIRROR_PAD", ANY)
def mirror_pad(m: Maker) -> Any:
    x, mode = m.data(m.shape()), m.pick("REFLECT", "SYMMETRIC")
    return m.layer(x, [[m.whole(0, size - (mode == "REFLECT")) for _ in "ab"] for size in x.shape], mode=mode)


@case("DILATE", ("float32", "int32"))
def dilate(m: Maker) -> Any:
    x = m.data(m.shape())
    return m.layer(x, [m.whole(1, 3) for _ in x.shape], m.scalar(x))


@case("SPACE_TO_DEPTH DEPTH_TO_SPACE", ("float32", "int8", "uint8", "int32"))
def depth(m: Maker) -> Any:
    block, (batch, height, width, channels) = m.whole(1, 3), m.shape(4, 4, 3, longest=33)
    if m.operator == "SPACE_TO_DEPTH":
        return m.layer(m.data((batch, height * block, width * block, channels)), block_size=block)
    return m.layer(m.data((batch, height, width, channels * block**2)), block_size=block)


@case("SPACE_TO_BATCH_ND", REAL)
def space_to_batch(m: Maker) -> Any:
    x = m.data(m.shape(3, 4))
    blocks, before = ([m.whole(low, 3) for _ in x.shape[1:-1]] for low in (1, 0))
    amounts = [
        [start, -(start + size) % block] for start, size, block in zip(before, x.shape[1:], blocks, strict=False)
    ]
    return m.layer(x, blocks, amounts)


@case("BATCH_TO_SPACE_ND", REAL)
def batch_to_space(m: Maker) -> Any:
    shape = m.shape(3, 4, 3)
    blocks = [m.whole(1, 3) for _ in shape[1:-1]]
    x = m.data((shape[0] * int(np.prod(blocks)), *(size + 2 for size in shape[1:])))
    return m.layer(x, blocks, [[m.whole(0, 1), m.whole(0, 1)] for _ in blocks])


@case("SLICE", ANY)
def slice_(m: Maker) -> Any:
    x = m.data(m.shape())
    begin = [m.whole(0, size - 1) for size in x.shape]
    sizes = [m.pick(-1, m.whole(1, size - start)) for size, start in zip(x.shape, begin, strict=True)]
    return m.layer(x, m.setting(begin), m.setting(sizes))


@case("STRIDED_SLICE", ANY)
def strided_slice(m: Maker) -> Any:
    x, special = (
        m.data(tuple(size + 3 for size in m.shape(longest=17))),
        m.pick("", "ellipsis", "new_axis", "shrink_axis", "offset"),
    )
    count = m.whole(1, len(x.shape))
    forwards = ((0, 3, 1), (1, 9, 2), (1, 2, 1))
    spans = [
        m.pick(*forwards, *(() if special == "offset" else ((-3, -1, 1), (-1, 0, -1), (3, -9, -2))))
        for _ in range(count)
    ]
    options = {"begin_mask": m.whole(0, 2**count - 1), "end_mask": m.whole(0, 2**count - 1)}
    if special == "offset":
        options = {"offset": True}
    elif special:
        position = m.whole(0, count - 1)
        options[f"{special}_mask"] = 1 << position
        spans[position] = (1, 2, 1)
    return m.layer(x, *map(list, zip(*spans, strict=True)), **options)


@case("GATHER", ANY)
def gather(m: Maker) -> Any:
    x = m.data(m.shape())
    axis = m.whole(0, len(x.shape) - 1)
    batches = m.whole(0, axis)
    indices = m.random.integers(0, x.shape[axis], (*x.shape[:batches], *m.shape(0, 2, 3, longest=9)))
    given = m.feed(np.asarray(indices, m.pick("int32", "int64")))
    return m.layer(x, given, axis=m.pick(axis, axis - len(x.shape)), batch_dims=batches)


@case("EMBEDDING_LOOKUP", ("float32", "hybrid", "hybrid4"))
def embedding_lookup(m: Maker) -> Any:
    rows = m.weights((m.whole(2, 5), 2 * m.whole(1, 4)), m.pick(None, 0), "int4" if m.kind == "hybrid4" else None)
    return m.layer(m.feed(i32(m.random.integers(0, rows.shape[0], m.whole(1, 6)))), rows, dtype="float32")


def _coordinates(m: Maker, shape: Sequence[int], count: Any) -> Array:
    return i32(np.stack([m.random.integers(0, size, count) for size in shape], -1))


@case("GATHER_ND", ANY)
def gather_nd(m: Maker) -> Any:
    x = m.data(m.shape())
    return m.layer(x, m.feed(_coordinates(m, x.shape[: m.whole(1, len(x.shape))], m.shape(1, 2))))


@case("SCATTER_ND", ("float32", "int32"))
def scatter_nd(m: Maker) -> Any:
    shape, count = m.shape(), m.whole(1, 6)
    m.headroom = count
    depth = m.whole(1, len(shape))
    return m.layer(_coordinates(m, shape[:depth], count), m.data((count, *shape[depth:])), shape)


@case("SPARSE_TO_DENSE", ("float32", "int32"))
def sparse_to_dense(m: Maker) -> Any:
    shape = m.shape()
    indices = np.unique(_coordinates(m, shape, 4), axis=0)
    values = m.data(m.pick((), (len(indices),)))
    return m.layer(indices, shape, values, m.scalar(values), validate_indices=m.flag())


@case("DYNAMIC_UPDATE_SLICE", ("float32", "int8", "int32"))
def dynamic_update_slice(m: Maker) -> Any:
    x = m.data(m.shape())
    update = m.data(tuple(m.whole(1, size) for size in x.shape), like=x)
    return m.layer(x, update, m.feed(i32([m.whole(-1, size) for size in x.shape])))


@case("ONE_HOT", ("float32", "int32"))
def one_hot(m: Maker) -> Any:
    indices = m.feed(i32(m.random.integers(-1, 5, m.shape(1, 3))))
    return m.layer(indices, 4, np.array(3, m.dtype), np.array(-1, m.dtype), axis=m.whole(-1, len(indices.shape)))


@case("UNIQUE", ("float32", "int32"))
def unique(m: Maker) -> Any:
    return m.layer(
        m.feed(m.random.integers(0, 6, m.whole(1, 12)).astype(m.dtype)), idx_out_type=m.pick("int32", "int64")
    )


@case("MATRIX_DIAG", ("float32", "int32", "int8"))
def matrix_diag(m: Maker) -> Any:
    return m.layer(m.data(m.shape(1, 3, longest=33)))


@case("MATRIX_SET_DIAG", ("float32", "int32", "int8"))
def matrix_set_diag(m: Maker) -> Any:
    x = m.data(m.shape(2))
    return m.layer(x, m.data((*x.shape[:-2], min(x.shape[-2:])), like=x))
