"""What ONNX Runtime's optimizers and quantizers write, attention aside."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from layertap.generators.onnx.node import Node, generates, weights_type
from layertap.graph import Array


@generates("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_layer_normalization(node: Node) -> int:
    width = node.pick(7, 384)
    node.feed(node.floats(2, 5, width) + node.pick(0, 3))
    node.feed(node.floats(*node.pick((2, 5), (1, 5), (5,)), width))
    node.constant(node.floats(width), gain=True)
    for _ in range(1 if "Simplified" in node.operator else 2):
        node.constant(node.floats(width) if node.chance() else None)
    node.maybe(epsilon=[1e-5, 0.1])
    return node.pick(1, 4)


@generates("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: Node) -> int:
    shape = (2, 5, node.pick(7, 384))
    node.maybe(axis=[1, -1], epsilon=[1e-6, 0.1], stash_type=[1])
    node.feed(node.floats(*shape))
    node.constant(node.floats(*shape[node.options.get("axis", -1) :]), gain=True)
    return node.pick(1, 2) if "Simplified" in node.operator else 1


def _token_ids(node: Node, batch: int, tokens: int, has_segments: bool) -> None:
    node.feed(node.integers("int32", 0, 29, batch, tokens))
    node.feed(node.integers("int32", 0, 1, batch, tokens) if has_segments else None)


def _token_mask(node: Node, batch: int, tokens: int) -> None:
    mask = np.arange(tokens) < node.integers("int32", 0, tokens, batch, 1)
    node.feed(node.pick(None, mask.astype(np.int32), node.integers("int32", 0, 1, batch, tokens)))


@generates("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(node: Node) -> int:
    batch, tokens, width, has_segments = node.pick(1, 3), node.pick(1, 6), node.pick(8, 384), node.chance()
    _token_ids(node, batch, tokens, has_segments)
    node.constant(node.floats(30, width))
    node.constant(node.floats(10, width))
    node.constant(node.floats(2, width) if has_segments else None)
    node.constant(node.floats(width), gain=True)
    node.constant(node.floats(width))
    _token_mask(node, batch, tokens)
    node.feed(node.integers("int32", 0, 9, node.pick(1, batch), tokens) if node.chance() else None)
    node.maybe(epsilon=[1e-5, 0.1], mask_index_type=[0, 1])
    return node.pick(2, 3)


@generates("com.microsoft.QEmbedLayerNormalization", types=("float32",))
def quantized_embed_layer_normalization(node: Node) -> int:
    batch, tokens, width, has_segments = node.pick(1, 3), node.pick(1, 6), node.pick(8, 384), node.chance()
    dtype, low = node.pick(("uint8", 0), ("int8", -128))
    present = [True, True, has_segments, True, True]
    _token_ids(node, batch, tokens, has_segments)
    for given, rows in zip(present, [(30,), (10,), (2,), (), ()], strict=True):
        node.constant(node.integers(dtype, low, low + 255, *rows, width) if given else None)
    _token_mask(node, batch, tokens)
    for slot, given in enumerate(present):
        node.constant(node.scales() if given else None, gain=slot == 3)
    for given in present:
        node.constant(node.integers(dtype, low + 100, low + 150) if given else None)
    node.maybe(epsilon=[1e-5, 0.1])
    return 2


@generates("com.microsoft.DynamicQuantizeMatMul", types=("float32",))
def dynamic_quantize_matmul(node: Node) -> int:
    inputs, (dtype, low, high), shape = node.pick(8, 1000), weights_type(node), node.pick((), (12,))
    x = node.floats(*node.pick((3,), (2, 5)), inputs)
    x.flat[0] *= node.pick(1, 300)
    # Values of 1 and -1 are all ties.
    node.feed(node.pick(x, x, np.abs(x), np.sign(x) if dtype == "int8" else x))
    node.constant(node.integers(dtype, low, high, inputs, 12))
    node.constant(node.scales(*shape), gain=True)
    node.constant(node.integers(dtype, low + 124, low + 132, *shape) if node.chance() else None)
    node.constant(node.floats(12) if node.chance() else None)
    return 1


@generates("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(node: Node) -> int:
    (dtype, low, high), shape = weights_type(node), node.pick((), (12,))
    node.feed(node.integers("uint8", 0, 255, 2, 5, 40))
    node.constant(node.integers(dtype, low, high, 40, 12))
    node.feed(node.scales())
    node.constant(node.scales(*shape), gain=True)
    node.feed(node.integers("uint8", 100, 150) if node.chance() else None)
    node.constant(node.integers(dtype, low + 124, low + 132, *shape) if node.chance() else None)
    node.constant(node.floats(12) if node.chance() else None)
    return 1


def _recurrent_options(node: Node) -> tuple[int, int]:
    node.maybe(direction=["forward", "reverse", "bidirectional"])
    node.maybe(0.2, clip=[0.7])
    node.omitted_outputs = [0] if node.chance(0.25) else []
    node.options["hidden_size"] = node.pick(4, 32)
    return 2 if node.options.get("direction") == "bidirectional" else 1, node.options["hidden_size"]


def _recurrent_state(node: Node, times: int, batch: int, ways: int, units: int, gates: int) -> None:
    node.constant(node.floats(ways, 2 * gates * units, size=0.3) if node.chance(0.7) else None)
    node.feed(node.integers("int32", 1, times, batch) if node.chance(0.4) else None)
    for _ in range(2 if gates == 4 else 1):
        node.feed(node.floats(ways, batch, units, size=0.5) if node.chance() else None)
    if gates == 4:
        node.constant(node.floats(ways, 3 * units, size=0.3) if node.chance(0.3) else None)
        node.maybe(0.2, input_forget=[1])


@generates("LSTM", "GRU", "RNN")
def recurrent(node: Node) -> int:
    times, batch, inputs = node.pick(1, 6, 40), node.pick(1, 3), node.pick(5, 200)
    (ways, units), gates = _recurrent_options(node), {"LSTM": 4, "GRU": 3, "RNN": 1}[node.operator]
    node.feed(node.floats(times, batch, inputs))
    node.constant(node.floats(ways, gates * units, inputs, size=inputs**-0.5), gain=True)
    node.constant(node.floats(ways, gates * units, units, size=units**-0.5))
    _recurrent_state(node, times, batch, ways, units, gates)
    if node.operator == "GRU":
        node.maybe(linear_before_reset=[1])
    return 3 if gates == 4 else 2


@generates("com.microsoft.DynamicQuantizeLSTM", types=("float32",))
def dynamic_quantize_lstm(node: Node) -> int:
    times, batch, inputs = node.pick(1, 6, 40), node.pick(1, 2, 5), node.pick(5, 200)
    (ways, units), (dtype, low, high) = _recurrent_options(node), weights_type(node)
    node.feed(node.floats(times, batch, inputs))
    for size in (inputs, units):
        node.constant(node.integers(dtype, low, high, ways, size, 4 * units))
    _recurrent_state(node, times, batch, ways, units, 4)
    shape = node.pick((ways,), (ways, 4 * units))
    for size in (inputs, units):
        node.constant(node.scales(*shape, size=size**-0.5 / 80), gain=node.gain is None)
        node.constant(np.full(shape, low + 128, dtype))
    return 3


@generates("com.microsoft.MatMulNBits")
def matmul_n_bits(node: Node) -> int:
    inputs, outputs, block, bits = node.pick(32, 80, 512), node.pick(5, 32), node.pick(16, 32, 128), node.pick(2, 4, 8)
    blocks = -(-inputs // block)
    node.options |= {"K": inputs, "N": outputs, "block_size": block, "bits": bits}
    node.maybe(accuracy_level=[0, 1, 2, 3])
    node.feed(node.floats(*node.pick((1,), (2, 5)), inputs))
    node.constant(node.integers("uint8", 0, 255, outputs, blocks, block * bits // 8))
    node.constant(node.scales(outputs, blocks, size=2.0**-bits), gain=True)
    packed = node.integers("uint8", 0, 255, outputs, -(-blocks * bits // 8))
    zeros = node.pick(None, packed, node.scales(outputs, blocks, size=8) if bits == 4 else None)
    node.constant(zeros)
    has_groups = bits == 4 and node.chance()
    node.constant(node.integers("int32", 0, blocks - 1, inputs) if has_groups else None)
    node.constant(node.floats(outputs) if node.chance() else None)
    return 1


@generates("com.microsoft.MatMulBnb4")
def matmul_bnb4(node: Node) -> int:
    inputs, outputs, block = node.pick(33, 64), node.pick(5, 32), node.pick(16, 64)
    node.options |= {"K": inputs, "N": outputs, "block_size": block, "quant_type": node.pick(0, 1)}
    node.feed(node.floats(2, 3, inputs))
    node.constant(node.integers("uint8", 0, 255, (inputs * outputs + 1) // 2))
    node.constant(node.scales(-(-inputs * outputs // block), size=1), gain=True)
    return 1


@generates("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(node: Node) -> int:
    shape, block = [*node.pick((20,), (20, 18)), node.pick(32, 48, 80)], node.pick(16, 32)
    dtype, low, high = node.pick(("uint8", 0, 255), (ml_dtypes.int4, -8, 7), (ml_dtypes.uint4, 0, 15))
    if dtype == "uint8":
        bits, gather_axis, quantize_axis = node.pick(2, 4, 8), 0, node.pick(-1, len(shape) - 1)
    else:
        bits, gather_axis, quantize_axis = 4, node.pick(0, 1, -1), node.pick(0, 1, -1)
    node.options |= {"bits": bits, "block_size": block, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    blocks = list(shape)
    blocks[quantize_axis] = -(-shape[quantize_axis] // block)

    def stored(sizes: Sequence[int]) -> Array:
        last = -(-sizes[-1] * bits // 8) if dtype == "uint8" else sizes[-1]
        return node.integers(dtype, low, high, *sizes[:-1], last)

    node.constant(stored(shape))
    node.feed(node.integers(node.pick("int32", "int64"), -18, 17, *node.pick((), (4,), (2, 3))))
    node.constant(node.scales(*blocks), gain=True)
    node.constant(stored(blocks) if node.chance() else None)
    return 1


@generates("com.microsoft.BiasGelu", "com.microsoft.FastGelu", "com.microsoft.QuickGelu")
def gelu(node: Node) -> int:
    node.feed(node.floats(2, 3, 40, size=3), gain=True)
    if "Quick" in node.operator:
        node.maybe(alpha=[1.0, -0.5])
    else:
        node.constant(node.floats(40) if "Bias" in node.operator or node.chance() else None)
    return 1


@generates("com.microsoft.FusedGemm")
def fused_gemm(node: Node) -> int:
    name, *parameters = node.pick(
        *[(name,) for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")],
        *[(name, "alpha") for name in ("LeakyRelu", "Elu", "ThresholdedRelu")],
        *[(name, "alpha", "beta") for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")],
        ("Selu", "alpha", "gamma"),
    )
    node.options |= {"activation": name} | {f"activation_{part}": node.pick(0.3, 0.7) for part in parameters}
    node.maybe(alpha=[0.5], beta=[2.0], transA=[1], transB=[1])
    node.feed(node.floats(24, 24))
    node.constant(node.floats(24, 24, size=0.2), gain=True)
    node.constant(node.floats(24))
    return 1


def _quantization(node: Node, dtype: str, size: float = 0.02) -> None:
    node.constant(node.scales(size=size))
    node.constant(node.integers(dtype, 20, 100))


@generates("com.microsoft.QLinearWhere", types=("uint8", "int8"))
def qlinear_where(node: Node) -> int:
    dtype = node.stored
    node.feed(node.random.random((3, 20)) < 0.5)
    for shape in ((3, 20), node.pick((20,), (3, 20))):
        node.feed(node.integers(dtype, 0, 127, *shape))
        _quantization(node, dtype)
    _quantization(node, dtype)
    return 1


@generates("com.microsoft.QLinearConv", types=("uint8",))
def qlinear_conv(node: Node) -> int:
    node.maybe(channels_last=[1], strides=[(2, 1)], pads=[(1, 0, 1, 2)], group=[2])
    node.feed(node.integers("uint8", 0, 127, *((1, 7, 8, 4) if "channels_last" in node.options else (1, 4, 7, 8))))
    _quantization(node, "uint8")
    node.constant(node.integers("int8", -64, 63, 6, 4 // node.options.get("group", 1), 3, 2))
    node.constant(node.scales(*node.pick((), (6,))))
    node.constant(np.zeros((), np.int8))
    _quantization(node, "uint8", 0.05)
    node.constant(node.integers("int32", -999, 999, 6) if node.chance() else None)
    return 1


@generates("com.microsoft.NhwcMaxPool", types=("uint8", "int8"))
def nhwc_max_pool(node: Node) -> int:
    node.options["kernel_shape"] = (3, 2)
    node.maybe(strides=[(2, 2)], pads=[(1, 0, 1, 1)], ceil_mode=[1], dilations=[(2, 1)])
    node.feed(node.integers(node.stored, 0, 127, 2, 8, 9, 3))
    return 1
