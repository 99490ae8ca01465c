"""Permuting a tensor's axes, with its data and its quantization."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from layertap.base.errors import InputError
from layertap.graph.tensor import Constant, Quantization, Tensor


def permute(tensor: Tensor, order: Sequence[int], convention: Literal["numpy", "armnn"] = "numpy") -> Tensor:
    """In NumPy's convention, new axis i is old axis order[i]. In Arm NN's, old axis i becomes new axis order[i]."""
    if sorted(order) != list(range(len(tensor.shape))) or convention not in ("numpy", "armnn"):
        raise InputError(
            f"{list(order)} is no order of the axes of {tensor.describe()} in the convention {convention!r}."
        )
    order = np.argsort(order).tolist() if convention == "armnn" else list(order)
    quantization, data = tensor.quantization, tensor.data
    if quantization and quantization.block:
        block = tuple(quantization.block[axis] for axis in order)
        quantization = Quantization(
            quantization.scale.transpose(order), quantization.zero_point.transpose(order), block=block
        )
    elif quantization and not quantization.per_tensor:
        quantization = Quantization(
            quantization.scale, quantization.zero_point, order.index(quantization.axis % len(order))
        )
    return replace(
        tensor,
        shape=tuple(tensor.shape[axis] for axis in order),
        dynamic_axes=tuple(sorted(order.index(axis) for axis in tensor.dynamic_axes)),
        quantization=quantization,
        constant=None if data is None else Constant(data.transpose(order)),
        source=None,
    )
