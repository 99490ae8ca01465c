"""Convolutions, matrix products, pools, resizes and detection."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layertap.generators.tflite.maker import ACTIVATIONS, REAL, Maker, case
from layertap.graph import Quantization, Tensor

WEIGHTED = (*REAL, "hybrid")


def _window(m: Maker, axes: str, dilated: bool = True) -> dict[str, Any]:
    options: dict[str, Any] = {"padding": m.pick("SAME", "VALID"), "fused_activation_function": m.pick(*ACTIVATIONS)}
    options |= {f"stride_{axis}": m.whole(1, 3) for axis in axes}
    return options | {f"dilation_{axis}_factor": m.whole(1, 2) for axis in axes if dilated}


def _image(m: Maker, channels: int, kernel: Sequence[int], options: dict[str, Any]) -> Tensor:
    """One that the window fits into."""
    axes = "dhw"[-len(kernel) :]
    extents = [
        (size - 1) * options.get(f"dilation_{axis}_factor", 1) + 1 for size, axis in zip(kernel, axes, strict=True)
    ]
    space = [extent + m.size(0, 6, longest=33 * (len(kernel) == 2)) for extent in extents]
    if m.rarely(6):
        # Kernels have paths of their own for a single row, and for a picture that is smaller than the window.
        space[0] = 1 if options["padding"] == "SAME" else extents[0]
    return m.data((m.whole(1, 2), *space, channels))


def _kernel(m: Maker, rank: int = 2) -> list[int]:
    sizes = [m.whole(1, 3) for _ in range(rank)]
    # Most real kernels are square, and runtimes have special paths for those.
    return [m.pick(1, 3, 5, 4)] * rank if rank == 2 and m.rarely(2) else sizes


@case("CONV_2D", WEIGHTED)
def conv_2d(m: Maker) -> Any:
    groups, depth, kernel, options = m.pick(1, 1, 1, 2), m.size(1, 5, 129), _kernel(m), _window(m, "hw")
    x = _image(m, groups * depth, kernel, options)
    w = m.weights(
        (groups * m.size(1, 5, 129), *kernel, depth),
        m.pick(0, None),
        m.pick(None, None, None, "int4") if m.kind == "int8" else None,
    )
    return m.calibrated(x, w, m.bias(w.shape[0], x, w), **options)


@case("DEPTHWISE_CONV_2D", WEIGHTED)
def depthwise_conv_2d(m: Maker) -> Any:
    kernel, options = _kernel(m), _window(m, "hw")
    x = _image(m, m.size(1, 9, 129), kernel, options)
    w = m.weights((1, *kernel, x.shape[-1] * m.whole(1, 3)), 3)
    return m.calibrated(x, w, m.bias(w.shape[-1], x, w), **options)


@case("CONV_3D")
def conv_3d(m: Maker) -> Any:
    kernel, options = _kernel(m, 3), _window(m, "dhw")
    x = _image(m, m.whole(1, 3), kernel, options)
    w = m.weights((*kernel, x.shape[-1], m.whole(1, 3)))
    return m.layer(x, w, m.bias(w.shape[-1], x, w) if m.flag() else None, **options)


def _undone(m: Maker, size: Sequence[int], axes: str, options: dict[str, Any], channels: int) -> tuple[Any, Tensor]:
    """An output shape, and the input that a transposed convolution makes it from."""
    space = [m.whole(5, 9) for _ in axes]
    extents = [(k - 1) * options.get(f"dilation_{axis}_factor", 1) + 1 for k, axis in zip(size, axes, strict=True)]
    usable = space if options["padding"] == "SAME" else np.subtract(space, extents) + 1
    source = [-(-int(count) // options[f"stride_{axis}"]) for count, axis in zip(usable, axes, strict=True)]
    batch = m.whole(1, 2)
    return (batch, *space, channels), m.data((batch, *source, m.size(1, 4, 33)))


@case("TRANSPOSE_CONV", WEIGHTED)
def transpose_conv(m: Maker) -> Any:
    size, options = _kernel(m), _window(m, "hw", dilated=False)
    shape, x = _undone(m, size, "hw", options, m.size(1, 4, 33))
    w = m.weights((shape[-1], *size, x.shape[-1]), 0)
    return m.calibrated(shape, w, x, *([m.bias(shape[-1], x, w)] if m.flag() else []), **options)


@case("CONV_3D_TRANSPOSE")
def conv_3d_transpose(m: Maker) -> Any:
    size, options = _kernel(m, 3), _window(m, "dhw")
    shape, x = _undone(m, size, "dhw", options, m.whole(1, 3))
    w = m.weights((*size, shape[-1], x.shape[-1]))
    return m.layer(shape, w, x, *([m.bias(shape[-1], x, w)] if m.flag() else []), **options)


@case("CUSTOM:Convolution2DTransposeBias")
def mediapipe_transpose_conv(m: Maker) -> Any:
    x, stride = m.data(m.shape(4, 4, longest=17)), m.whole(1, 2)
    w = m.weights((m.whole(1, 3), m.whole(stride, 3), m.whole(stride, 3), x.shape[-1]))
    return m.layer(x, w, m.bias(w.shape[0], x, w), padding=m.pick("SAME", "VALID"), stride_w=stride, stride_h=stride)


@case("FULLY_CONNECTED", (*WEIGHTED, "hybrid4", "hybrid-blocks"))
def fully_connected(m: Maker) -> Any:
    depth = m.size(1, 40, 2049)
    # Two weights of 4 bits share a byte.
    depth = {"hybrid-blocks": 64, "hybrid4": depth + depth % 2}.get(m.kind, depth)
    x, units = m.data((*m.shape(1, 3, 3, longest=33), depth)), m.size(1, 9, 129)
    if m.kind == "hybrid-blocks":
        scales = m.random.uniform(0.1, 0.3, (units, 2)).astype(np.float16)
        w = m.build.constant(m.floats(units, 64), "int4", Quantization(scales, block=(1, 32)))
    else:
        w = m.weights((units, x.shape[-1]), m.pick(None, 0), "int4" if m.kind == "hybrid4" else None)
    options = {"keep_num_dims": m.flag(), "asymmetric_quantize_inputs": m.flag()}
    bias = m.bias(units, x, w) if m.flag() else None
    return m.calibrated(x, w, bias, fused_activation_function=m.pick(*ACTIVATIONS), **options)


@case("BATCH_MATMUL", ("float32", "int8", "int16", "hybrid"))
def batch_matmul(m: Maker) -> Any:
    depth, rows, columns = m.size(1, 9, 1025), m.size(1, 9), m.size(1, 9)
    batch, adj_x, adj_y = tuple(m.whole(1, 3) for _ in range(m.pick(0, 2, 1, 2))), m.flag(), m.flag()
    a = m.data((*batch, *((depth, rows) if adj_x else (rows, depth))))
    shape = (*m.broadcastable(batch), *((columns, depth) if adj_y else (depth, columns)))
    b = m.weights(shape) if m.kind == "hybrid" else m.operand(shape)
    return m.calibrated(a, b, adj_x=adj_x, adj_y=adj_y, asymmetric_quantize_inputs=m.kind == "hybrid" and m.flag())


@case("AVERAGE_POOL_2D MAX_POOL_2D", REAL)
@case("L2_POOL_2D")
def pool(m: Maker) -> Any:
    kernel, options = [m.size(1, 5, 17), m.size(1, 5, 17)], _window(m, "hw", dilated=False)
    x = _image(m, m.size(1, 9, 65), kernel, options)
    return m.layer(x, filter_height=kernel[0], filter_width=kernel[1], **options)


@case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", REAL)
def resize(m: Maker) -> Any:
    options = m.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    (source_width, width), (source_height, height) = ((m.whole(1, 6), m.whole(1, 12)) for _ in "wh")
    if m.rarely(3):
        # An error in the step between samples adds up along a wide picture.
        source_width, width = m.whole(2, 100), m.whole(2, 700)
    x = m.data((m.whole(1, 2), source_height, source_width, m.size(1, 4, 17)))
    return m.layer(x, m.setting([height, width]), **options)


@case("RFFT2D")
def rfft_2d(m: Maker) -> Any:
    return m.layer(m.data(m.shape(2, 3, 9, longest=17)), [m.pick(1, 2, 8), m.pick(2, 4, 16)])


@case("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def non_max_suppression(m: Maker) -> Any:
    count = m.whole(1, 30)
    boxes = m.feed(m.random.uniform(0, 1, (count, 4)).astype(np.float32))
    # Few distinct scores, so that many tie.
    scores = m.feed((m.random.integers(1, 9, count) / 9).astype(np.float32))
    sigma = [m.pick(0.0, 0.5)] if m.operator.endswith("5") else []
    return m.layer(boxes, scores, m.whole(1, 8), m.pick(0.2, 0.6), m.pick(0.0, 0.4), *sigma)


@case("CUSTOM:TFLite_Detection_PostProcess", ("float32", "uint8"))
def detection_postprocess(m: Maker) -> Any:
    count, classes, regular = m.whole(2, 40), m.whole(2, 4), m.flag()
    encodings, scores = m.data((1, count, 4), -4, 4), m.data((1, count, classes + m.whole(0, 1)), 0, 1)
    quantization = Quantization(1 / 255) if m.quantized else None
    anchors = m.build.constant(m.random.uniform(0.2, 0.8, (count, 4)), m.dtype, quantization)
    options: dict[str, Any] = {
        "max_detections": m.whole(1, 8),
        "max_classes_per_detection": 1 if regular else m.whole(1, 2),
    }
    options |= {"nms_score_threshold": m.pick(0.0, 0.7), "nms_iou_threshold": m.pick(0.3, 0.6), "num_classes": classes}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0}
    return m.layer(encodings, scores, anchors, use_regular_nms=regular, detections_per_class=m.whole(1, 4), **options)
