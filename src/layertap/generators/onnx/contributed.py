"""ONNX Runtime's fused layers, and those for its own layouts."""

from typing import Any

import numpy as np

from layertap.generators.onnx.maker import Maker, case
from layertap.generators.onnx.windows import convolution, geometry, product_shapes

_MS = "com.microsoft."
_FLOAT, _FLOATS = ("float32",), ("float32", "float16")
#: A multiple of the channels in a block, on every processor.
_BLOCK = 16


def _activation(m: Maker) -> dict[str, Any]:
    name, *parameters = m.pick(
        ("Relu",), ("Tanh",), ("Sigmoid",), ("LeakyRelu", 0.2), ("Clip", -1.0, 2.0), ("HardSigmoid", 0.2, 0.5)
    )
    return {"activation": name, "activation_params": parameters or None}


@case(f"{_MS}FusedConv", _FLOATS)
def fused_conv(m: Maker) -> Any:
    drawn = convolution(m)
    return m.layer(
        m.data(drawn.x), m.weights(drawn.weights), m.bias(drawn.weights[:1]), **drawn.options, **_activation(m)
    )


@case(f"{_MS}NhwcConv", _FLOATS)
def nhwc_conv(m: Maker) -> Any:
    drawn = convolution(m, rank=2)
    x, weights = ((shape[0], *shape[2:], shape[1]) for shape in (drawn.x, drawn.weights))
    return m.layer(m.data(x), m.weights(weights), m.bias(weights[:1]), **drawn.options)


@case(f"{_MS}FusedMatMul {_MS}TransposeMatMul", _FLOATS)
def fused_matmul(m: Maker) -> Any:
    options = m.maybe(transA=[1], transB=[1], alpha=[0.5])
    a, b = (
        (*shape[:-2], shape[-1], shape[-2]) if option in options else shape
        for shape, option in zip(product_shapes(m, vectors=False), ("transA", "transB"), strict=True)
    )
    return m.layer(m.data(a), m.operand(b), **options)


@case(f"{_MS}GemmFastGelu", _FLOATS)
def gemm_fast_gelu(m: Maker) -> Any:
    rows, depth, columns = m.shape(3, 3, 9)
    return m.layer(m.data((rows, depth), -4, 4), m.weights((depth, columns)), m.bias((columns,)))


@case(f"{_MS}BiasAdd {_MS}BiasSplitGelu", _FLOATS)
def with_bias(m: Maker) -> Any:
    # Their definitions allow only the widths of Stable Diffusion.
    is_sum = m.operator.endswith("Add")
    shape = m.whole(1, 2), m.whole(1, 3), 320 if is_sum else 2560
    return m.layer(m.data(shape, -4, 4), m.values(shape[-1:], -1, 1), m.data(shape) if is_sum else None)


@case(f"{_MS}BiasSoftmax", _FLOATS)
def bias_softmax(m: Maker) -> Any:
    (batch, rows, columns), is_inner = m.shape(3, 3), m.whole(0, 1)
    bias = m.data((batch, 1, columns) if is_inner else (1, rows, columns), -4, 4)
    return m.layer(m.data((batch, rows, columns)), bias, axis=2, is_inner_broadcast=is_inner)


@case(f"{_MS}GroupNorm {_MS}SkipGroupNorm", _FLOATS)
def group_norm(m: Maker) -> Any:
    groups = m.pick(2, 32)
    shape = m.whole(1, 2), m.whole(2, 4), m.whole(2, 4), groups * m.pick(2, 4)
    scale, shift = (m.random.uniform(-2, 2, shape[-1]).astype(np.float32) for _ in range(2))
    skip = m.data(shape, -4, 4) if "Skip" in m.operator else None
    return m.layer(m.data(shape, -4, 4), scale, shift, skip, groups=groups, activation=m.whole(0, 1))


@case(f"{_MS}nchwc.ReorderInput {_MS}nchwc.ReorderOutput", _FLOAT)
def reorder(m: Maker) -> Any:
    channels, space, options = _BLOCK * m.whole(1, 2), m.shape(2, 2, longest=17), m.maybe(channels_last=[1])
    if m.operator.endswith("Output"):
        return m.layer(m.data((1, channels, *space)), channels=channels - m.whole(0, 7), **options)
    return m.layer(m.data((1, *space, channels) if options else (1, channels, *space)), **options)


@case(f"{_MS}nchwc.Conv", _FLOAT)
def blocked_conv(m: Maker) -> Any:
    window, depth, filters = geometry(m, rank=2), _BLOCK * m.whole(1, 2), _BLOCK * m.whole(1, 2)
    x, weights = m.data((1, depth, *window.space)), m.weights((filters, depth, *window.kernel))
    return m.layer(x, weights, m.bias((filters,)), **window.options, **m.pick({}, _activation(m)))


@case(
    " ".join(
        f"{_MS}nchwc.{name}" for name in ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "Upsample")
    ),
    _FLOAT,
)
def blocked_pool(m: Maker) -> Any:
    window = geometry(m, is_pool=True, dilates=False, rank=2)
    x = m.data((m.whole(1, 2), _BLOCK * m.whole(1, 2), *window.space))
    if m.operator.endswith("Upsample"):
        return m.layer(x, scales=[1, 1, m.whole(1, 3), m.whole(1, 3)], **m.maybe(mode=["linear"]))
    return m.layer(x) if "Global" in m.operator else m.layer(x, kernel_shape=window.kernel, **window.options)
