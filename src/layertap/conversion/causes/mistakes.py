"""The mistakes that kernels make, which converters make too."""

from collections.abc import Iterator

import numpy as np

from layertap.causes.search import causes
from layertap.conversion.causes.half import Cause, Half
from layertap.graph import Array, Layer
from layertap.judging.evidence import Evidence
from layertap.judging.replay import Replay
from layertap.reference import FLOAT32, Unsupported

#: From this opset on, Softmax and its kin normalize one axis, and no longer all from it on.
_ONE_AXIS = 13


def of_kernels(half: Half, other: Half) -> Iterator[Cause]:
    if not half.runnable:
        return
    end, replay = half.end, Replay(half.layers, half.given, half.side.states, FLOAT32)
    step = float(end.quantization.scale.max()) if end.quantization else 1.0
    evidence = Evidence(replay, end, {end: end.stored(np.asarray(half.target * 1.0))}, None, 0, half.allowance / step)
    try:
        expected = evidence.expected()
        for layer in half.layers:
            for words in causes(evidence, expected, [layer]):
                if "unwritten" not in words:
                    yield _said(half, layer, words)
    except Unsupported:
        return


def of_definitions(half: Half, other: Half) -> Iterator[Cause]:
    """Where two formats, or two versions of one, define an operator a little differently."""
    for layer in half.runnable:
        if layer.operator in ("Softmax", "LogSoftmax", "Hardmax") and layer.version < _ONE_AXIS:
            newer = layer.copy(version=_ONE_AXIS, options={"axis": layer.options.get("axis", 1)})
            if half.reproduces(half.run({layer: newer})):
                yield _said(
                    half, layer, f"normalizes one axis, as from opset {_ONE_AXIS}, and not all from that one on"
                )
    for layer, tensor, scales in half.constants():
        whole = _of_sizes(half, layer) if layer.operator in ("Resize", "Upsample") and tensor.is_float else None
        if whole is not None and whole.shape == scales.shape and half.reproduces(half.run(constants={tensor: whole})):
            yield _said(half, layer, "samples by the ratio of the rounded sizes, and not by its scales")


def _of_sizes(half: Half, layer: Layer) -> Array | None:
    before, after = (half.side.values.get(tensor) for tensor in (layer.operands[0], layer.outputs[0]))
    return None if before is None or after is None else np.divide(after.shape, before.shape) * (1 + 2.0**-40)


def _said(half: Half, layer: Layer, words: str) -> Cause:
    if half.is_source:
        return Cause(f"the conversion of {layer.operator} {words}")
    return Cause(f"{layer.operator} matches the source if it {words}", layer)
