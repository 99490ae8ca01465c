"""Convolutions, pools and matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.generators.onnx.maker import FLOATS, Maker, case


@dataclass(frozen=True)
class Geometry:
    kernel: list[int]
    #: The input's sizes along the window's axes.
    space: list[int]
    options: dict[str, Any]


def geometry(m: Maker, is_pool: bool = False, dilates: bool = True, rank: int | None = None) -> Geometry:
    rank = rank or m.pick(2, 2, 2, 1, 1, 3)
    kernel = [m.pick(1, 3, 2, 5)] * rank if rank < 3 and m.flag() else [m.whole(1, 3) for _ in range(rank)]
    options = m.maybe(
        strides=[[m.whole(1, 3) for _ in kernel]], auto_pad=["SAME_UPPER", "SAME_LOWER", "VALID", None, None]
    )
    if dilates:
        options |= m.maybe(dilations=[[m.whole(1, 2) for _ in kernel]])
    extents = (np.subtract(kernel, 1) * options.get("dilations", 1) + 1).tolist()
    if "auto_pad" not in options:
        # A pool's padding must be smaller than its window.
        options |= m.maybe(pads=[[m.whole(0, size - 1 if is_pool else 2) for size in kernel * 2]])
    elif is_pool and "strides" in options:
        # A longer stride would make the padding negative, of which the standard says nothing.
        options["strides"] = np.minimum(options["strides"], extents).tolist()
    return Geometry(kernel, [extent + m.size(0, 6, longest=33 * (rank < 3)) for extent in extents], options)


@dataclass(frozen=True)
class Convolution:
    """Its operands' shapes."""

    x: tuple[int, ...]
    weights: tuple[int, ...]
    options: dict[str, Any]


def convolution(m: Maker, rank: int | None = None) -> Convolution:
    # Only a model's first layer has as few as five channels.
    depth, filters = m.size(1, 5, 257, once_in=2), m.size(1, 5, 129)
    # Real models have whole vectors of filters, and kernels have other paths for those.
    filters += -filters % 4 * m.whole(0, 1)
    groups = m.pick(1, 1, 1, 2, "depthwise")
    if groups == "depthwise":
        groups, depth, filters = depth, 1, m.whole(1, 2)
    assert isinstance(groups, int)
    window = geometry(m, rank=rank)
    options = window.options | ({"group": groups} if groups > 1 else {}) | m.maybe(kernel_shape=[window.kernel])
    return Convolution(
        (m.whole(1, 2), groups * depth, *window.space), (groups * filters, depth, *window.kernel), options
    )


@case("Conv")
def conv(m: Maker) -> Any:
    drawn = convolution(m)
    return m.layer(m.data(drawn.x), m.weights(drawn.weights), m.bias(drawn.weights[:1]), **drawn.options)


@case("ConvTranspose")
def conv_transpose(m: Maker) -> Any:
    groups, depth, filters, window = m.pick(1, 1, 2), m.size(1, 4, 33), m.size(1, 4, 33), geometry(m, is_pool=True)
    options: dict[str, Any]
    options, space = window.options | {"group": groups}, [size + 1 for size in window.space]
    if m.opset < 11:
        # Its first definition put SAME's odd cell on the other side than its later ones, and was called a slip.
        options.pop("auto_pad", None)
    if "auto_pad" not in options and "strides" in options:
        options |= m.maybe(output_padding=[[m.whole(0, stride - 1) for stride in options["strides"]]])
    x, weights = (
        m.data((m.whole(1, 2), groups * depth, *space)),
        m.weights((groups * depth, filters, *window.kernel), 1),
    )
    return m.layer(x, weights, m.bias((groups * filters,)), **options)


#: The opsets in which each pool got dilations, and `ceil_mode`.
_POOLS = {"MaxPool": (10, 10), "AveragePool": (19, 10), "LpPool": (18, 18)}


@case(" ".join(_POOLS))
def pool(m: Maker) -> Any:
    dilations, ceil_mode = _POOLS[m.operator]
    window = geometry(m, is_pool=True, dilates=m.opset >= dilations)
    options = window.options | (m.since(ceil_mode, ceil_mode=[1]) if "auto_pad" not in window.options else {})
    if options.get("ceil_mode") and m.opset < 22:
        # Only opset 22 says what becomes of a window that starts beyond the input.
        options.pop("pads", None)
        options["strides"] = np.minimum(options.get("strides", 1), window.kernel).tolist()
    if m.operator == "AveragePool":
        options |= m.maybe(count_include_pad=[1])
    elif m.operator == "LpPool":
        options |= m.maybe(p=[1, 3])
    elif m.opset >= 8 and m.rarely(4):
        options |= {"outputs": 2} | m.maybe(storage_order=[1])
    return m.layer(m.data((m.whole(1, 2), m.size(1, 5, 65), *window.space)), kernel_shape=window.kernel, **options)


@case("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(m: Maker) -> Any:
    return m.layer(m.data(m.shape(3, 5, 7)), **(m.maybe(p=[1, 3]) if m.operator == "GlobalLpPool" else {}))


def product_shapes(m: Maker, vectors: bool = True) -> tuple[Sequence[int], Sequence[int]]:
    depth, rows, columns = m.size(1, 9, 2049), m.size(1, 9), m.size(1, 9)
    batch = m.shape(0, 2, 3, longest=0)
    a, b = (
        (*m.pick(batch, m.broadcastable(batch)), rows, depth),
        (*m.pick((), batch, m.broadcastable(batch)), depth, columns),
    )
    m.room_for_products(m.dtype, depth + 1)
    return (depth,) if vectors and m.rarely(6) else a, (depth,) if vectors and m.rarely(3) else b


@case("MatMul")
def matmul(m: Maker) -> Any:
    a, b = product_shapes(m)
    return m.layer(m.data(a), m.weights(b, len(b) - 1) if m.flag() else m.data(b))


@case("Gemm")
def gemm(m: Maker) -> Any:
    depth, rows, columns = m.size(1, 9, 1025), m.size(1, 9), m.size(1, 9)
    m.room_for_products(m.dtype, depth + 1)
    options = m.maybe(transA=[1], transB=[1]) | (m.maybe(alpha=[0.5], beta=[2.0, 0.0]) if m.is_float else {})
    a = m.data((depth, rows) if "transA" in options else (rows, depth))
    b = m.weights((columns, depth)) if "transB" in options else m.weights((depth, columns), 1)
    added = m.bias(m.pick((columns,), m.broadcastable((rows, columns))))
    return m.layer(a, b, added or (m.values((columns,), -1, 1) if m.opset < 11 else None), **options)


_EQUATIONS = """
ij,jk->ik ij->ji ij-> ii->i ii i,i i,j->ij ij,kj ijk,ik->ji ij,jk,kl->il bij,bjk->bik bhqd,bhkd->bhqk ...ij,...jk->...ik
"""


@case("Einsum", (*FLOATS, "int32", "int64"))
def einsum(m: Maker) -> Any:
    equation = m.pick(*_EQUATIONS.split())
    sizes = {letter: m.size(1, 4, 17) for letter in sorted(set(equation) - set(",->"))}
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    return m.layer(*(m.data([sizes[letter] for letter in term], -4, 4) for term in terms), equation=equation)
