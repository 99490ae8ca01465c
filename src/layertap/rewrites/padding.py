"""Padding, written out."""

from typing import Any

import numpy as np

from layertap.dialects.window import Pads, onnx_crops, onnx_geometry, tflite_window
from layertap.graph import Tensor, limits
from layertap.rewrites.site import Made, Site, rewrite

_ONNX_WINDOWS = ("Conv", "MaxPool", "AveragePool", "LpPool", "ConvInteger", "QLinearConv")
_ANSWERS = "pad|side|shifted"


def _onnx_pads(site: Site) -> Pads:
    weights = site.inputs[3 if site.operator == "QLinearConv" else 1]
    kernel = site.options.get("kernel_shape") or site.shape(weights)[2:]
    return onnx_geometry(kernel, site.shape(site.inputs[0])[2:], site.options)[1]


def _listed(pads: Pads) -> tuple[int, ...]:
    return tuple(np.transpose(pads).reshape(-1).tolist())


def _lowest(tensor: Tensor) -> float:
    if tensor.is_float:
        return float(np.finfo(tensor.dtype).min)
    return float(tensor.real(np.array(limits(tensor.dtype)[0])))


@rewrite(12, "has its padding as numbers, in place of auto_pad", _ANSWERS)
def stated_pads(site: Site) -> Made:
    if site.operator not in _ONNX_WINDOWS or not site.options.get("auto_pad", "").startswith("SAME"):
        return None
    return site.again(site.inputs, auto_pad=None, pads=_listed(_onnx_pads(site)))


@rewrite(12, "has its padding as numbers, in place of auto_pad", _ANSWERS)
def stated_crops(site: Site) -> Made:
    if site.operator != "ConvTranspose" or not site.options.get("auto_pad", "").startswith("SAME"):
        return None
    x, weights, y = (site.shape(each)[2:] for each in (*site.inputs[:2], site.output))
    crops = np.array(onnx_crops(onnx_geometry(weights, x, site.options)[0], x, y, site.options))
    # No pad may be negative, so cells that are added go into output_padding.
    added = np.maximum(-crops[:, 1], 0) + site.options.get("output_padding", 0)
    pads = _listed(np.maximum(crops, 0).tolist())
    return site.again(site.inputs, auto_pad=None, output_shape=None, pads=pads, output_padding=tuple(added.tolist()))


@rewrite(22, "is padded by a layer of its own", _ANSWERS)
def separate_onnx_padding(site: Site) -> Made:
    if site.operator not in _ONNX_WINDOWS[:4] or not any(map(any, pads := _onnx_pads(site))) or site.opset < 11:
        return None
    x = site.inputs[0]

    def windowed(data: Tensor, fill: float) -> list[Tensor]:
        padded = site.add("Pad", data, _listed([(0, 0), (0, 0), *pads]), np.array(fill, x.dtype))
        return site.again([padded, *site.inputs[1:]], auto_pad=None, pads=None)

    outputs = windowed(x, _lowest(x) if site.operator == "MaxPool" else 0)
    if site.operator == "AveragePool" and not site.options.get("count_include_pad"):
        # The share of each window that is no padding.
        return site.add("Div", outputs[0], windowed(site.filled((1, 1, *site.shape(x)[2:]), 1, x), 0)[0])
    return outputs


@rewrite(22, "is padded by a layer of its own", _ANSWERS)
def separate_tflite_padding(site: Site) -> Made:
    if site.operator not in ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D") or site.options["padding"] != "SAME":
        return None
    x, weights = site.inputs[:2]
    kernel = site.shape(weights)[1:3] if weights else (site.options["filter_height"], site.options["filter_width"])
    amounts = [(0, 0), *tflite_window(kernel, site.options).same(site.shape(x)[1:3]), (0, 0)]
    if not any(map(any, amounts)):
        return site.again(site.inputs, padding="VALID")
    padded = site.add("PAD", x, amounts) if weights else site.add("PADV2", x, amounts, site.filled((), _lowest(x), x))
    return site.again([padded, *site.inputs[1:]], padding="VALID")


@rewrite(23, "reads only the rows and columns that its windows cover", _ANSWERS)
def trimmed_input(site: Site) -> Made:
    if site.operator not in ("CONV_2D", "DEPTHWISE_CONV_2D") or site.options["padding"] != "VALID":
        return None
    (batch, *space, channels), window = (
        site.shape(site.inputs[0]),
        tflite_window(site.shape(site.inputs[1])[1:3], site.options),
    )
    used = [
        size - (size - extent) % stride
        for size, extent, stride in zip(space, window.extent, window.strides, strict=True)
    ]
    if used == space:
        return None
    return site.again([site.add("SLICE", site.inputs[0], [0] * 4, [batch, *used, channels]), *site.inputs[1:]])


@rewrite(14, "states the value that it pads with", "pads with")
def stated_fill(site: Site) -> Made:
    x, amounts = site.inputs[:2]
    return site.add("PADV2", x, amounts, site.filled((), 0, x)) if site.operator == "PAD" else None


def _joined(site: Site, x: Tensor, amounts: Any, fill: float) -> Tensor:
    for axis, pair in enumerate(amounts):
        before, after = (
            [site.filled([count if at == axis else size for at, size in enumerate(site.shape(x))], fill, x)]
            * (count > 0)
            for count in pair
        )
        x = site.add("CONCATENATION", *before, x, *after, axis=axis) if before or after else x
    return x


@rewrite(40, "pads by joining constants to its input", "pads with")
def padding_by_concatenation(site: Site) -> Made:
    x, amounts, fill = site.inputs[:3]
    if site.operator not in ("PAD", "PADV2") or not site.value(amounts).any():
        return None
    return _joined(site, x, site.value(amounts).tolist(), float(fill.real(site.value(fill)).flat[0]) if fill else 0.0)


@rewrite(22, "is padded by a layer of its own", "pads with")
def space_to_batch_without_padding(site: Site) -> Made:
    x, blocks, amounts = site.inputs[:3]
    if site.operator != "SPACE_TO_BATCH_ND" or not (pairs := site.value(amounts)).any():
        return None
    rest = [[0, 0]] * (len(site.shape(x)) - 1 - len(pairs))
    return site.again([site.add("PAD", x, [[0, 0], *pairs.tolist(), *rest]), blocks, site.constant(pairs * 0)])
