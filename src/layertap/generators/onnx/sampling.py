"""Resize, grid sampling and non-maximum suppression."""

from typing import Any

import numpy as np

from layertap.generators.onnx.maker import FLOATS, Maker, case

_RESIZED = (*FLOATS, "uint8", "int8", "int32")


def _picture(m: Maker) -> list[int]:
    return [m.whole(1, 2), m.size(1, 3, 17), m.whole(1, 8), m.size(1, 8, 129)]


@case("Upsample", _RESIZED)
def upsample(m: Maker) -> Any:
    """The first opsets don't say where a fractional position goes."""
    scales = [1.0, 1.0, float(m.whole(1, 3)), float(m.whole(1, 3))]
    x, options = m.data(_picture(m)), m.maybe(mode=["nearest", *["linear"] * m.is_float])
    return m.layer(x, scales=scales, **options) if m.opset < 9 else m.layer(x, np.array(scales, np.float32), **options)


@case("Resize", _RESIZED)
def resize(m: Maker) -> Any:
    if m.opset < 11:
        return upsample(m)
    shape = _picture(m)
    placings = ["asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel", "tf_crop_and_resize"]
    placings += ["half_pixel_symmetric"] * (m.opset >= 19)
    options = m.maybe(mode=["linear", "nearest", *["cubic"] * m.is_float], coordinate_transformation_mode=placings)
    mode, placing = options.get("mode", "nearest"), options.get("coordinate_transformation_mode")
    if mode == "nearest":
        options |= m.maybe(nearest_mode=["floor", "ceil", "round_prefer_ceil"])
    elif m.is_float:
        options |= m.since(18, antialias=[1]) | (
            m.maybe(cubic_coeff_a=[-0.5], exclude_outside=[1]) if mode == "cubic" else {}
        )
    if "antialias" in options:
        # It does nothing unless the picture shrinks.
        shape[2:] = [3 * size for size in shape[2:]]
    options |= m.since(18, axes=[[2, 3], [3, 2]])
    axes = options.get("axes", range(4))
    nothing = np.zeros(0, np.float32) if m.opset < 13 else None
    roi = nothing
    if placing == "tf_crop_and_resize":
        spans = [m.pick((0.15, 0.8), (-0.21, 1.17)) if axis > 1 else (0, 1) for axis in axes]
        roi = np.array(spans, np.float32).T.reshape(-1)
        options |= m.maybe(extrapolation_value=[3.0])
    x = m.data(shape) if m.is_float or mode == "nearest" else m.data(shape, -100, 100)
    # With scales, the standard leaves open whether these modes divide by the output's size before or after rounding.
    if placing in ("align_corners", "tf_crop_and_resize", "pytorch_half_pixel") or m.flag():
        sizes = [m.size(1, 12, 257) if axis > 1 else shape[axis] for axis in axes]
        if "axes" in options and placing in (None, "asymmetric") and max(sizes) < 13:
            sizes = [max(size, *shape[2:]) for size in sizes] if m.flag() else sizes
            options |= (
                m.maybe(keep_aspect_ratio_policy=["not_larger", "not_smaller"]) if min(sizes) >= max(shape[2:]) else {}
            )
        return m.layer(x, roi, nothing, m.setting(sizes), **options)
    scales = [max(m.pick(2, 0.5, 3, 1.5, 0.75, 1), 1 if shape[axis] < 2 else 0) if axis > 1 else 1 for axis in axes]
    return m.layer(x, roi, np.array(scales, np.float32), **options)


@case("GridSample", FLOATS)
def grid_sample(m: Maker) -> Any:
    modes = ["nearest", "linear", "cubic"] if m.opset >= 20 else ["nearest", "bilinear", "bicubic"]
    options = m.maybe(mode=modes, padding_mode=["border", "reflection"], align_corners=[1])
    rank = 3 if m.opset >= 20 and options.get("mode") != "cubic" and m.rarely(4) else 2
    batch, reach = m.whole(1, 2), m.pick(0.9, 1.5, 4)
    x = m.data((batch, m.whole(1, 3), *(m.whole(2, 6) for _ in range(rank))))
    return m.layer(x, m.data((batch, *m.shape(rank, rank, longest=17), rank), -reach, reach), **options)


@case("NonMaxSuppression")
def non_max_suppression(m: Maker) -> Any:
    batch, classes, count = m.whole(1, 2), m.whole(1, 3), m.whole(1, 30)
    boxes, scores = m.data((batch, count, 4), 0.05, 1), m.data((batch, classes, count), 0, 1)
    limits = [m.whole(1, 8)], [m.pick(0.2, 0.6)], m.pick(None, [0.4])
    return m.layer(boxes, scores, *limits, **m.maybe(center_point_box=[1]))
