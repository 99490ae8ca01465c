"""Weights that ONNX Runtime's operators keep in layouts of their own, as quantized tensors in the float layout."""

from dataclasses import replace

import numpy as np

from layertap.graph import Array, Constant, Layer, Quantization, Tensor


def values_of(constant: Tensor) -> Array:
    data = constant.data
    assert data is not None
    return data


def described(weights: Tensor, scale: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """The weights with their one scale, or with one for each index of `axis`."""
    scales, zeros = np.broadcast_arrays(values_of(scale).ravel(), values_of(zero).ravel() if zero else 0)
    return replace(weights, quantization=Quantization(scales, zeros, axis))


def _unpacked(packed: Array, bits: int) -> Array:
    """The fields of each row's bytes, lowest first."""
    fields = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, -1).reshape(len(packed), -1)


class _Packed(Constant):
    """MatMulNBits' codes. They are unpacked on each use, so that a large model is never held unpacked."""

    def __init__(self, packed: Tensor, bits: int, shape: tuple[int, int]) -> None:
        self._packed, self._bits, self._shape = packed, bits, shape

    def read(self) -> Array:
        rows, columns = self._shape
        return _unpacked(values_of(self._packed).reshape(columns, -1), self._bits)[:, :rows].T


def n_bit_weights(layer: Layer) -> Tensor | None:
    """MatMulNBits' weights as [K, N]. None if they are not constants of a kind that is known."""
    packed, scales, zeros, groups = [*layer.inputs[1:], None, None, None][:4]
    rows, columns, bits = layer.options["K"], layer.options["N"], layer.options.get("bits", 4)
    if not (packed and scales and all(packed.shape)) or bits not in (2, 4, 8) or layer.options.get("weight_prepacked"):
        return None
    if any(tensor and not tensor.constant for tensor in (packed, scales, zeros, groups)):
        return None
    scale, block = values_of(scales).reshape(columns, -1), layer.options["block_size"]
    zero = values_of(zeros).reshape(columns, -1) if zeros else np.broadcast_to(2 ** (bits - 1), scale.shape)
    if zeros and not zeros.is_float:
        zero = _unpacked(zero, bits)[:, : scale.shape[1]]
    if groups:
        block_of_row = values_of(groups)[:rows]
        scale, zero, block = scale[:, block_of_row], zero[:, block_of_row], 1
    quantization = Quantization(scale.T, block=(block, 1))
    # Zero points may lie between the steps here, which the constructor would round away.
    quantization.zero_point = zero.T
    return Tensor(packed.name, (rows, columns), f"uint{bits}", quantization, _Packed(packed, bits, (rows, columns)))


def block_table(layer: Layer) -> Tensor | None:
    """GatherBlockQuantized's table, unless it is packed into bytes by hand."""
    table, _, scales, zeros = [*layer.inputs, None][:4]
    if not (table and scales) or table.dtype not in ("int4", "uint4"):
        return None
    if any(tensor and not tensor.constant for tensor in (table, scales, zeros)):
        return None
    block = [1] * len(table.shape)
    block[layer.options.get("quantize_axis", 1)] = layer.options.get("block_size", 128)
    quantization = Quantization(values_of(scales), values_of(zeros) if zeros else 0, block=tuple(block))
    return replace(table, quantization=quantization)


def recurrent_weights(weights: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """DynamicQuantizeLSTM's weights are transposed. They have a scale for each direction, or for each of its rows."""
    stored = values_of(weights).swapaxes(1, 2)
    scales, zeros = (values_of(tensor).reshape(len(stored), -1, 1) for tensor in (scale, zero))
    block = (1, stored.shape[1] // scales.shape[1], stored.shape[2])
    return Tensor(weights.name, stored.shape, weights.dtype, Quantization(scales, zeros, block=block), Constant(stored))


def transposed(matrix: Tensor) -> Tensor:
    quantization = matrix.quantization
    if quantization and quantization.block:
        zero = quantization.zero_point.T
        quantization = Quantization(quantization.scale.T, block=quantization.block[::-1])
        quantization.zero_point = zero
    elif quantization:
        quantization = Quantization(quantization.scale, quantization.zero_point, 1 - quantization.axis % 2)
    return Tensor(matrix.name, matrix.shape[::-1], matrix.dtype, quantization, _Transposed(matrix))


class _Transposed(Constant):
    def __init__(self, matrix: Tensor) -> None:
        self._matrix = matrix

    def read(self) -> Array:
        return values_of(self._matrix).T
