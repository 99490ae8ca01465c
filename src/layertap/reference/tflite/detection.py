"""Non-maximum suppression and the SSD post-process."""

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import for_sum
from layertap.reference.kernel import Call, Exact, scalar, undefined_where
from layertap.reference.maths.selection import suppress, top_k
from layertap.reference.tflite.conventions import table


def _padded(values: Array, rows: int) -> Array:
    return np.pad(values, [(0, rows - len(values))] + [(0, 0)] * (values.ndim - 1))


@table.kernel("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    boxes: Array, scores: Array, most: Array, overlap: Array, lowest: Array, sigma: Array | None = None, *, call: Call
) -> list[Array | Exact]:
    count = scalar(most)
    chosen, valid = call.hint(0, (count,)), call.hint(len(call.layer.outputs) - 1, ())

    def distance(position: int, rows: Array, _: Array) -> Array:
        assert chosen is not None
        return np.where((rows == chosen[position]) & (valid is None or position < valid), 0, np.inf)

    picks = suppress(
        boxes,
        scores[:, None],
        lambda each: each > scalar(lowest),
        scalar(overlap),
        count,
        sigma=0.0 if sigma is None else scalar(sigma),
        distance=None if chosen is None else distance,
    )
    indices = _padded(np.array([row for row, _, _ in picks], np.int64), count)
    if sigma is None:
        return [indices, np.array(len(picks))]
    kept = _padded(np.array([score for _, _, score in picks]), count)
    # A score decays once for every earlier pick, by the exponential of an overlap that is itself rounded.
    decays = count * (1 + 1 / scalar(sigma)) if scalar(sigma) else 0
    return [indices, Exact(kept, lambda: 32 * decays * np.abs(kept)), np.array(len(picks))]


def _decode(encodings: Array, anchors: Array, scales: Array) -> tuple[Array, Array]:
    """Corners from centre-and-size offsets, and the magnitude of what was added to get each."""
    offsets = encodings[:, :4] / scales
    shift, half = offsets[:, :2] * anchors[:, 2:], np.exp(offsets[:, 2:]) * anchors[:, 2:] / 2
    centre = anchors[:, :2] + shift
    magnitude = np.abs(anchors[:, :2]) + np.abs(shift) + np.abs(half) * (1 + np.abs(offsets[:, 2:]))
    return np.hstack([centre - half, centre + half]), np.tile(magnitude, 2)


@table.kernel("CUSTOM:TFLite_Detection_PostProcess")
def detection_postprocess(
    encodings: Array,
    predictions: Array,
    anchors: Array,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    use_regular_nms: bool = False,
    detections_per_class: int = 100,
    call: Call,
) -> list[Exact]:
    boxes, magnitude = _decode(encodings[0], anchors, np.array([y_scale, x_scale, h_scale, w_scale]))
    scores = predictions[0][:, -num_classes:]
    size, per_box = max_detections * max_classes_per_detection, 1 if use_regular_nms else max_classes_per_detection
    seen_boxes, seen_classes, seen_count = call.hint(0, (size, 4)), call.hint(1, (size,)), call.hint(3, ())

    def distance(position: int, rows: Array, columns: Array) -> Array:
        assert seen_boxes is not None
        away = np.abs(boxes[rows] - seen_boxes[position * per_box]).max(-1)
        if use_regular_nms and seen_classes is not None:
            away = away + (columns != seen_classes[position])
        return away + (np.inf if seen_count is not None and position >= seen_count else 0)

    picks = suppress(
        boxes,
        scores if use_regular_nms else scores.max(-1, keepdims=True),
        lambda each: each.astype(np.float32) >= np.float32(nms_score_threshold),
        nms_iou_threshold,
        max_detections,
        per_class=detections_per_class if use_regular_nms else None,
        distance=None if seen_boxes is None else distance,
    )
    rows = np.array([row for row, _, _ in picks], np.intp)
    classes = np.array([column for _, column, _ in picks], np.intp)
    if not use_regular_nms:
        hint = None if seen_classes is None else seen_classes[: rows.size * per_box].reshape(-1, per_box)
        classes = top_k(scores[rows], per_box, hint)[1].reshape(-1)
        rows = np.repeat(rows, per_box)
    # Rows past the count are never written.
    unused = undefined_where(np.arange(size) >= rows.size)
    corners, best = _padded(boxes[rows], size)[None], _padded(scores[rows, classes], size)[None]
    return [
        Exact(corners, lambda: for_sum(8, _padded(magnitude[rows], size)), None if unused is None else unused[:, None]),
        Exact(_padded(classes, size)[None].astype(np.float64), extra=unused),
        Exact(best, lambda: for_sum(1, np.abs(best)), unused),
        Exact(np.array([float(len(picks))])),
    ]
