"""Operators that rearrange, join, split or pad."""

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Exact, ints, scalar
from layertap.reference.maths import functions
from layertap.reference.tflite.conventions import table


@table.kernel("SHAPE", raw=True)
def shape_of(x: Array) -> Array:
    return np.array(x.shape, np.int64)


@table.kernel("RANK", raw=True)
def rank(x: Array) -> Array:
    return np.array(x.ndim)


@table.moves("RESHAPE")
def reshape(x: Array, shape: Array | None = None, *, new_shape: tuple[int, ...] | None) -> Array:
    if shape is not None and (shape.ndim == 1 or new_shape is None):
        return x.reshape(ints(shape))
    # The first converters wrote [0] for a scalar.
    return x.reshape(() if new_shape is None or (tuple(new_shape) == (0,) and x.size) else new_shape)


@table.moves("SQUEEZE")
def squeeze(x: Array, *, squeeze_dims: tuple[int, ...] | None) -> Array:
    return x.squeeze(tuple({axis % x.ndim for axis in squeeze_dims}) if squeeze_dims else None)


@table.moves("EXPAND_DIMS")
def expand_dims(x: Array, axis: Array) -> Array:
    return np.expand_dims(x, scalar(axis))


@table.moves("TRANSPOSE")
def transpose(x: Array, order: Array) -> Array:
    return x.transpose(ints(order))


@table.moves("CONCATENATION")
def concatenation(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis) if parts[0].ndim else np.stack(parts)


@table.moves("PACK")
def pack(*parts: Array, axis: int) -> Array:
    return np.stack(parts, axis)


@table.moves("UNPACK")
def unpack(x: Array, *, axis: int) -> list[Array]:
    return list(np.moveaxis(x, axis, 0))


@table.moves("SPLIT")
def split(axis: Array, x: Array, *, num_splits: int) -> list[Array]:
    return np.split(x, num_splits, scalar(axis))


@table.moves("SPLIT_V")
def split_v(x: Array, sizes: Array, axis: Array, *, num_splits: int) -> list[Array]:
    rest = x.shape[scalar(axis)] - sizes[sizes >= 0].sum()
    return np.split(x, np.cumsum(np.where(sizes < 0, rest, sizes))[:-1], scalar(axis))


@table.moves("TILE")
def tile(x: Array, repeats: Array) -> Array:
    return np.tile(x, ints(repeats))


@table.moves("BROADCAST_TO")
def broadcast_to(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, ints(shape))


@table.moves("BROADCAST_ARGS")
def broadcast_args(a: Array, b: Array) -> Array:
    return np.array(np.broadcast_shapes(ints(a), ints(b)), np.int64)


@table.moves("FILL")
def fill(shape: Array, value: Array) -> Array:
    return np.full(ints(shape), value.reshape(()))


@table.kernel("RANGE")
def arange(start: Array, limit: Array, delta: Array) -> Exact:
    return functions.arange(start, limit, delta)


@table.moves("REVERSE_V2")
def reverse(x: Array, axes: Array) -> Array:
    return np.flip(x, ints(axes))


@table.moves("REVERSE_SEQUENCE")
def reverse_sequence(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    return functions.reverse_sequences(x, ints(lengths), batch_dim, seq_dim)


@table.moves("PAD", "PADV2")
def pad(x: Array, amounts: Array, value: Array | None = None) -> Array:
    if x.ndim == 0:
        return x
    return np.pad(x, amounts.astype(np.intp).reshape(-1, 2), constant_values=0 if value is None else value.reshape(()))


@table.moves("MIRROR_PAD")
def mirror_pad(x: Array, amounts: Array, *, mode: str) -> Array:
    return np.pad(x, amounts.astype(np.intp), "reflect" if mode == "REFLECT" else "symmetric")


@table.moves("DILATE")
def dilate(x: Array, dilations: Array, value: Array) -> Array:
    steps = ints(dilations)
    y = np.full([(size - 1) * step + 1 for size, step in zip(x.shape, steps, strict=True)], value.reshape(()))
    y[*(np.s_[::step] for step in steps)] = x
    return y


@table.moves("SPACE_TO_DEPTH")
def space_to_depth(x: Array, *, block_size: int) -> Array:
    batch, height, width, depth = x.shape
    blocks = x.reshape(batch, height // block_size, block_size, width // block_size, block_size, depth)
    return blocks.swapaxes(2, 3).reshape(batch, height // block_size, width // block_size, -1)


@table.moves("DEPTH_TO_SPACE")
def depth_to_space(x: Array, *, block_size: int) -> Array:
    batch, height, width, _ = x.shape
    blocks = x.reshape(batch, height, width, block_size, block_size, -1)
    return blocks.swapaxes(2, 3).reshape(batch, height * block_size, width * block_size, -1)


@table.moves("SPACE_TO_BATCH_ND")
def space_to_batch(x: Array, block_shape: Array, amounts: Array) -> Array:
    blocks = ints(block_shape)
    count = len(blocks)
    x = np.pad(x, [(0, 0), *amounts.tolist(), *[(0, 0)] * (x.ndim - count - 1)])
    space, rest = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)], x.shape[count + 1 :]
    x = x.reshape(x.shape[0], *(size for pair in zip(space, blocks, strict=True) for size in pair), *rest)
    return np.moveaxis(x, range(2, 2 * count + 1, 2), range(count)).reshape(-1, *space, *rest)


@table.moves("BATCH_TO_SPACE_ND")
def batch_to_space(x: Array, block_shape: Array, crops: Array) -> Array:
    blocks = ints(block_shape)
    count = len(blocks)
    space, rest = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)], x.shape[count + 1 :]
    x = np.moveaxis(x.reshape(*blocks, -1, *x.shape[1:]), range(count), range(2, 2 * count + 1, 2))
    kept = (slice(start, size - end) for size, (start, end) in zip(space, crops.tolist(), strict=True))
    return x.reshape(-1, *space, *rest)[:, *kept]
