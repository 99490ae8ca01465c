"""Fourier transforms and what goes with them."""

from typing import Any

import numpy as np

from layertap.generators.onnx.node import Node, generates


def _signal(node: Node, *shape: int) -> Any:
    """Noise, or one tone on an offset, whose spectrum is nearly empty."""
    tone = 1 + np.sin(0.7 * np.arange(np.prod(shape))).reshape(shape)
    return node.pick(node.floats(*shape), tone.astype(node.dtype))


@generates("STFT")
def stft(node: Node) -> int:
    length, parts = node.pick(16, 20, 400, 512), node.pick(1, 1, 2)
    node.options["onesided"] = node.pick(0, 1) if parts == 1 else 0
    node.feed(_signal(node, node.pick(1, 2), 3 * length + 1, parts), gain=True)
    node.constant(np.int64(node.pick(length // 4, length)))
    has_window = parts == 1 and node.chance(0.7)
    node.constant(np.hanning(length).astype(node.dtype) if has_window else None)
    node.constant(np.int64(length) if not has_window or node.chance() else None)
    return 1


@generates("DFT")
def dft(node: Node) -> int:
    node.opset, size, axis = node.pick(17, 20), node.pick(8, 20, 400, 1024), node.pick(1, 2, -2)
    node.maybe(inverse=[1], onesided=[1])
    parts = 1 + ("inverse" in node.options) if "onesided" in node.options else node.pick(1, 2)
    node.feed(_signal(node, 2, *((size, 3) if axis == 1 else (3, size)), parts), gain=True)
    lengths = (2 * size - 1, 2 * size - 2) if len(node.options) == 2 else (size - 3, 2 * size)
    node.constant(node.pick(None, None, *map(np.int64, lengths)))
    if node.opset == 20:
        node.constant(np.int64(axis))
    else:
        node.options["axis"] = axis
    return 1


@generates("HannWindow", "HammingWindow", "BlackmanWindow", types=("float32",))
def window(node: Node) -> int:
    node.maybe(periodic=[0, 1])
    node.feed(np.int64(node.pick(7, 400)))
    return 1


@generates("MelWeightMatrix", types=("float32",))
def mel_weight_matrix(node: Node) -> int:
    for setting in (node.pick(8, 80), node.pick(64, 400), 16000):
        node.feed(np.int64(setting))
    for edge in (node.pick(0, 125), node.pick(3800, 8000)):
        node.feed(np.float32(edge))
    return 1
