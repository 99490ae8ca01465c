"""Products and look-ups whose weights alone are stored in 8 bits or fewer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference import slicing
from layertap.reference.kernel import Call, Exact, Unknown
from layertap.reference.maths.chained import roundoff_of
from layertap.reference.maths.dynamic import effect_of_ties, through_8_bits
from layertap.reference.maths.functions import linear, total
from layertap.reference.onnx.conventions import filled, microsoft, refuse
from layertap.reference.onnx.quantized import real

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# The quantiles of a normal distribution, as the QLoRA paper tabulates them.
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
    *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
    *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)
#: What each of the 16 codes stands for, by `quant_type`.
_CODE_BOOKS = {0: np.concatenate([_FP4, -_FP4]), 1: np.array(_NF4)}


def _unpacked(packed: Array, bits: int) -> Array:
    """The fields of each byte, lowest first, along the last axis."""
    if bits not in (2, 4, 8):
        raise Unknown(f"the reference has no weights of {bits} bits")
    fields = np.empty((*packed.shape, 8 // bits), np.uint8)
    for field in range(8 // bits):
        fields[..., field] = (packed >> (field * bits)) & (2**bits - 1)
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * (8 // bits))


def dense(x: Array, weights: Array, bias: Array | None) -> Exact:
    return linear(lambda x, w, b: x @ w + b, x.shape[-1], x, weights, np.zeros(()) if bias is None else bias)


def _in_slices(part: Callable[[slice], Exact], inputs: int, outputs: int) -> Exact:
    """A share of the output channels at a time, where the weights are too many to widen at once."""
    step = max(1, slicing.MOST_WEIGHTS // max(1, inputs))
    if outputs <= step:
        return part(slice(None))
    shares = [slice(start, start + step) for start in range(0, outputs, step)]
    # A share's bound would hold on to its weights, so those are unpacked again if the bound is asked for.
    result = slicing.joined([replace(part(share), roundoff=None) for share in shares], -1)
    result.roundoff = lambda: np.concatenate([roundoff_of(part(share)) for share in shares], -1)
    return result


@microsoft("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    x: Array, b: Array, scale: Array, zero: Array | None = None, bias: Array | None = None, *, call: Call
) -> Exact:
    """A kernel may also leave the data as they are, which is what quantizing them approximates."""
    rounded, weights = through_8_bits(x), real(b, scale, zero)
    result = dense(rounded.value, weights, bias)
    result.extra = effect_of_ties(x, rounded, weights)
    seen = call.hint(0, result.value.shape)
    if seen is None:
        return result
    plain = dense(x, weights, bias)
    if np.abs(result.value - seen).sum() <= np.abs(plain.value - seen).sum():
        return result
    # The zero point's share may be taken off only after the sum, whose terms are then larger.
    return replace(plain, roundoff=lambda: roundoff_of(plain) + roundoff_of(dense(x, real(b, scale, None), None)))


@microsoft("MatMulNBits")
def matmul_n_bits(
    x: Array,
    packed: Array,
    scales: Array,
    *optional: Any,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
    call: Call,
) -> Exact:
    """`accuracy_level` lets a kernel narrow x: 2 to float16, 3 to bfloat16 and 4 to int8. None has to."""
    zeros, groups, bias = filled(optional, 3)
    refuse(call, weight_prepacked=weight_prepacked)
    if not packed.size:
        # The model leaves this projection out.
        return Exact(np.zeros((*x.shape[:-1], N)) + (0 if bias is None else bias))
    packed, scales = packed.reshape(N, -1), scales.reshape(N, -1)
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1), np.uint8)
    elif zeros.dtype == np.uint8:
        zeros = _unpacked(zeros.reshape(N, -1), bits)[:, : scales.shape[1]]
    zeros = zeros.reshape(N, -1)

    def part(rows: slice) -> Exact:
        codes = _unpacked(packed[rows], bits)
        if groups is None:
            blocks = np.subtract(codes.reshape(len(codes), -1, block_size), zeros[rows, :, None], dtype=np.float64)
            blocks *= scales[rows, :, None]
            weights = blocks.reshape(len(codes), -1)[:, :K].T
        else:
            weights = real(codes[:, :K], scales[rows][:, groups[:K]], zeros[rows][:, groups[:K]]).T
        return dense(x, weights, None if bias is None else bias[rows])

    return _in_slices(part, K, N)


@microsoft("MatMulBnb4")
def matmul_bnb4(
    x: Array,
    packed: Array,
    largest: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Exact:
    """The weights are one run of [N, K] codes, highest field first, and their blocks run on across rows."""
    if quant_type not in _CODE_BOOKS:
        raise Unknown(f"the reference has no MatMulBnb4 of quant_type {quant_type}")
    codes = _unpacked(packed.reshape(-1, 1), 4)[:, ::-1].reshape(-1)[: N * K]
    weights = (_CODE_BOOKS[quant_type][codes] * np.repeat(largest, block_size)[: N * K]).reshape(N, K)
    return dense(x, weights.T if transB else weights, None)


@microsoft("GatherBlockQuantized", raw=True)
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zeros: Array | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
    call: Call,
) -> Exact:
    """A uint8 table packs its values along the last axis. Only the rows that are read are unpacked."""
    gather_axis, quantize_axis = gather_axis % data.ndim, quantize_axis % data.ndim
    is_packed, count = call.input(0).dtype == "uint8", data.shape[gather_axis]
    if is_packed and bits < 8 and (quantize_axis != data.ndim - 1 or gather_axis == quantize_axis):
        raise Unknown("the reference has no packed GatherBlockQuantized whose blocks don't lie along the last axis")
    wanted = indices.reshape(-1).astype(np.int64)
    inside = (wanted >= -count) & (wanted < count)
    rows = np.where(inside, wanted % count, 0)
    codes = np.take(data, rows, gather_axis)
    codes = _unpacked(codes, bits) if is_packed else codes

    def for_each_code(by_block: Array, packed: bool) -> Array:
        picked = np.take(by_block, rows // block_size if gather_axis == quantize_axis else rows, gather_axis)
        picked = _unpacked(picked, bits) if packed else picked
        if gather_axis != quantize_axis:
            picked = np.take(picked, np.arange(codes.shape[quantize_axis]) // block_size, quantize_axis)
        return picked.astype(np.float64)

    usual_zero = 2.0 ** (bits - 1) if is_packed else 0.0
    zero = usual_zero if zeros is None else for_each_code(zeros, is_packed)
    # An index that is out of range gives zeros.
    scale = for_each_code(scales, False) * inside.reshape(-1, *[1] * (data.ndim - 1 - gather_axis))
    shape = (*codes.shape[:gather_axis], *indices.shape, *codes.shape[gather_axis + 1 :])
    y = ((codes.astype(np.float64) - zero) * scale).reshape(shape)
    return total(y, y)
