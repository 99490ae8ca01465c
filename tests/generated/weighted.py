"""Convolutions, matrix products, pools, resizes and detection."""

import numpy as np

import layertap as lt

from generated.maker import ACTIVATIONS, REAL, case

WEIGHTED = (*REAL, "hybrid")


def _window(m, axes, dilated=True):
    options = {"padding": m.pick("SAME", "VALID"), "fused_activation_function": m.pick(*ACTIVATIONS)}
    options |= {f"stride_{axis}": m.whole(1, 3) for axis in axes}
    return options | {f"dilation_{axis}_factor": m.whole(1, 2) for axis in axes if dilated}


def _image(m, channels, rank=2):
    return m.data((m.whole(1, 2), *(m.whole(5, 9) for _ in range(rank)), channels))


def _kernel(m, rank=2):
    return [m.whole(1, 3) for _ in range(rank)]


@case("CONV_2D", WEIGHTED)
def conv_2d(m):
    groups, depth = m.pick(1, 1, 2), m.whole(1, 5)
    x = _image(m, groups * depth)
    w = m.weights(
        (groups * m.whole(1, 5), *_kernel(m), depth),
        m.pick(0, None),
        m.pick(None, "int4") if m.kind == "int8" else None,
    )
    return m.calibrated(x, w, m.bias(w.shape[0], x, w), **_window(m, "hw"))


@case("DEPTHWISE_CONV_2D", WEIGHTED)
def depthwise_conv_2d(m):
    x = _image(m, m.whole(1, 9))
    w = m.weights((1, *_kernel(m), x.shape[-1] * m.whole(1, 3)), 3)
    return m.calibrated(x, w, m.bias(w.shape[-1], x, w), **_window(m, "hw"))


@case("CONV_3D")
def conv_3d(m):
    x = _image(m, m.whole(1, 3), 3)
    w = m.weights((*_kernel(m, 3), x.shape[-1], m.whole(1, 3)))
    return m.layer(x, w, m.bias(w.shape[-1], x, w) if m.flag() else None, **_window(m, "dhw"))


def _undone(m, size, axes, options, channels):
    """An output shape, and the input that a transposed convolution makes it from."""
    space = [m.whole(5, 9) for _ in axes]
    extents = [(k - 1) * options.get(f"dilation_{axis}_factor", 1) + 1 for k, axis in zip(size, axes, strict=True)]
    usable = space if options["padding"] == "SAME" else np.subtract(space, extents) + 1
    source = [-(-int(count) // options[f"stride_{axis}"]) for count, axis in zip(usable, axes, strict=True)]
    batch = m.whole(1, 2)
    return (batch, *space, channels), m.data((batch, *source, m.whole(1, 4)))


@case("TRANSPOSE_CONV", WEIGHTED)
def transpose_conv(m):
    size, options = _kernel(m), _window(m, "hw", dilated=False)
    shape, x = _undone(m, size, "hw", options, m.whole(1, 4))
    w = m.weights((shape[-1], *size, x.shape[-1]), 0)
    return m.calibrated(shape, w, x, *([m.bias(shape[-1], x, w)] if m.flag() else []), **options)


@case("CONV_3D_TRANSPOSE")
def conv_3d_transpose(m):
    size, options = _kernel(m, 3), _window(m, "dhw")
    shape, x = _undone(m, size, "dhw", options, m.whole(1, 3))
    w = m.weights((*size, shape[-1], x.shape[-1]))
    return m.layer(shape, w, x, *([m.bias(shape[-1], x, w)] if m.flag() else []), **options)


@case("CUSTOM:Convolution2DTransposeBias")
def mediapipe_transpose_conv(m):
    x, stride = _image(m, m.whole(1, 4)), m.whole(1, 2)
    w = m.weights((m.whole(1, 3), m.whole(stride, 3), m.whole(stride, 3), x.shape[-1]))
    return m.layer(x, w, m.bias(w.shape[0], x, w), padding=m.pick("SAME", "VALID"), stride_w=stride, stride_h=stride)


@case("FULLY_CONNECTED", (*WEIGHTED, "hybrid4", "hybrid-blocks"))
def fully_connected(m):
    x, units = m.data((*m.shape(1, 3, 3), 64 if m.kind == "hybrid-blocks" else 2 * m.whole(1, 20))), m.whole(1, 9)
    if m.kind == "hybrid-blocks":
        scales = m.random.uniform(0.1, 0.3, (units, 2)).astype(np.float16)
        w = m.build.constant(m.floats(units, 64), "int4", lt.Quantization(scales, block=(1, 32)))
    else:
        w = m.weights((units, x.shape[-1]), m.pick(None, 0), "int4" if m.kind == "hybrid4" else None)
    options = {"keep_num_dims": m.flag(), "asymmetric_quantize_inputs": m.flag()}
    bias = m.bias(units, x, w) if m.flag() else None
    return m.calibrated(x, w, bias, fused_activation_function=m.pick(*ACTIVATIONS), **options)


@case("BATCH_MATMUL", ("float32", "int8", "int16", "hybrid"))
def batch_matmul(m):
    batch, (rows, depth, columns), adj_x, adj_y = m.shape(0, 2, 3), m.shape(3, 3, 9), m.flag(), m.flag()
    a = m.data((*batch, *((depth, rows) if adj_x else (rows, depth))))
    shape = (*m.broadcastable(batch), *((columns, depth) if adj_y else (depth, columns)))
    b = m.weights(shape) if m.kind == "hybrid" else m.data(shape)
    return m.calibrated(a, b, adj_x=adj_x, adj_y=adj_y, asymmetric_quantize_inputs=m.kind == "hybrid" and m.flag())


@case("AVERAGE_POOL_2D MAX_POOL_2D", REAL)
@case("L2_POOL_2D")
def pool(m):
    sizes = {"filter_height": m.whole(1, 5), "filter_width": m.whole(1, 5)}
    return m.layer(_image(m, m.whole(1, 9)), **sizes, **_window(m, "hw", dilated=False))


@case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", REAL)
def resize(m):
    options = m.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    return m.layer(m.data(m.shape(4, 4, 6)), [m.whole(1, 12), m.whole(1, 12)], **options)


@case("RFFT2D")
def rfft_2d(m):
    return m.layer(m.data(m.shape(2, 3, 9)), [m.pick(1, 2, 8), m.pick(2, 4, 16)])


@case("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def non_max_suppression(m):
    count = m.whole(1, 30)
    boxes = m.feed(m.random.uniform(0, 1, (count, 4)).astype(np.float32))
    # Few distinct scores, so that many tie.
    scores = m.feed((m.random.integers(1, 9, count) / 9).astype(np.float32))
    sigma = [m.pick(0.0, 0.5)] if m.operator.endswith("5") else []
    return m.layer(boxes, scores, m.whole(1, 8), m.pick(0.2, 0.6), m.pick(0.0, 0.4), *sigma)


@case("CUSTOM:TFLite_Detection_PostProcess", ("float32", "uint8"))
def detection_postprocess(m):
    count, classes, regular = m.whole(2, 40), m.whole(2, 4), m.flag()
    encodings, scores = m.data((1, count, 4)), m.data((1, count, classes + m.whole(0, 1)), 0, 1)
    quantization = lt.Quantization(1 / 255) if m.quantized else None
    anchors = m.build.constant(m.random.uniform(0.2, 0.8, (count, 4)), m.dtype, quantization)
    options = {"max_detections": m.whole(1, 8), "max_classes_per_detection": 1 if regular else m.whole(1, 2)}
    options |= {"nms_score_threshold": m.pick(0.0, 0.7), "nms_iou_threshold": m.pick(0.3, 0.6), "num_classes": classes}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0}
    return m.layer(encodings, scores, anchors, use_regular_nms=regular, detections_per_class=m.whole(1, 4), **options)
