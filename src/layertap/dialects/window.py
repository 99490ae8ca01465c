"""The geometry of a sliding window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from layertap.graph import Layer

Pads = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Window:
    size: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]

    @property
    def extent(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True)]

    def same(self, space: Sequence[int]) -> Pads:
        """The padding that gives ceil(size / stride) outputs. An odd cell goes at the end."""
        totals = (
            max((-(-size // stride) - 1) * stride + extent - size, 0)
            for size, stride, extent in zip(space, self.strides, self.extent, strict=True)
        )
        return [(total // 2, total - total // 2) for total in totals]


def onnx_geometry(size: Sequence[int], space: Sequence[int], options: Mapping[str, Any]) -> tuple[Window, Pads]:
    rank, mode = len(size), options.get("auto_pad", "NOTSET")
    window = Window(size, options.get("strides") or (1,) * rank, options.get("dilations") or (1,) * rank)
    if mode.startswith("SAME"):
        return window, [pair if mode == "SAME_UPPER" else (pair[1], pair[0]) for pair in window.same(space)]
    pads = (mode != "VALID" and options.get("pads")) or (0,) * (2 * rank)
    return window, list(zip(pads[:rank], pads[rank:], strict=True))


def onnx_crops(window: Window, space: Sequence[int], wanted: Sequence[int], options: Mapping[str, Any]) -> Pads:
    """What a ConvTranspose drops at each end for the `wanted` size. It is negative at the end if cells are added."""
    added = options.get("output_padding") or (0,) * len(space)
    crops = []
    for size, stride, extent, more, target in zip(space, window.strides, window.extent, added, wanted, strict=True):
        surplus = (size - 1) * stride + extent + more - target
        dropped = max(surplus, 0)
        before = dropped // 2 if options.get("auto_pad") == "SAME_UPPER" else dropped - dropped // 2
        crops.append((before, surplus - before))
    return crops


def tflite_window(size: Sequence[int], options: Mapping[str, Any]) -> Window:
    axes = "dhw"[-len(size) :]
    return Window(size, [options[f"stride_{a}"] for a in axes], [options.get(f"dilation_{a}_factor", 1) for a in axes])


def small_unstrided_window(layer: Layer) -> tuple[int, ...] | None:
    """The output's spatial axes, if the layer is a convolution of 2 to 7 cells a side, without stride or dilation."""
    weights, options = layer.inputs[1] if len(layer.inputs) > 1 else None, layer.options
    if weights is None or len(weights.shape) < 3:
        return None
    rank = len(weights.shape)
    if layer.operator in ("Conv", "com.microsoft.FusedConv"):
        size, axes = weights.shape[2:], tuple(range(2, rank))
        steps = [*options.get("strides", ()), *options.get("dilations", ())]
    elif layer.operator in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        window = tflite_window(weights.shape[1:3], options)
        size, axes, steps = weights.shape[1:3], (1, 2), [*window.strides, *window.dilations]
    else:
        return None
    return axes if 2 <= max(size) <= 7 and all(step == 1 for step in steps) else None
