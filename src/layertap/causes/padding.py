"""Mistakes at the edges: padding on the wrong side, of the wrong size, or with the wrong value."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.causes.catalogue import family
from layertap.causes.trial import Mistakes, Trial, real_of_steps
from layertap.dialects.window import Pads, Window, onnx_geometry, tflite_window
from layertap.graph import Array
from layertap.judging.distance import aligned
from layertap.reference import Exact

_FILLING = {"PAD", "PADV2", "SPACE_TO_BATCH_ND", "MATRIX_DIAG", "DILATE", "Pad", "Trilu", "CenterCropPad"}
_MAXIMA, _MEANS = {"MAX_POOL_2D", "MaxPool"}, {"AVERAGE_POOL_2D", "AveragePool"}


def filled_cells(trial: Trial) -> Array | None:
    """Where the output holds a fill value and nothing of the input."""
    if trial.layer.operator not in _FILLING or trial.real[0] is None:
        return None
    marked = trial.compute({0: np.full(trial.real[0].shape, np.nan)})
    cells = None if marked is None else ~np.isnan(marked.value)
    return cells if cells is not None and cells.any() and not cells.all() else None


@family(rank=10)
def of_fill(trial: Trial) -> Mistakes:
    if (cells := filled_cells(trial)) is None:
        return
    exact, output = np.asarray(trial.exact.value), trial.output
    right = exact[cells][0]
    wanted = "the zero point" if output.quantization and not right else f"{output.stored(exact[cells][:1])[0]:g}"
    seen = None if trial.observed is None else aligned(trial.observed, exact.shape)
    for stored in dict.fromkeys([0, *([] if seen is None else [seen[cells][0].item()])]):
        yield (
            f"pads with {stored:g} instead of {wanted}",
            trial.giving(np.where(cells, real_of_steps(output, stored), exact)),
        )
    if seen is None:
        yield f"pads with the zero point instead of {wanted}", trial.giving(np.where(cells, 0, exact))
        yield (
            "loses its padding value, as if the padding were the next pool's own",
            trial.giving(np.where(cells, -np.inf, exact)),
        )


def geometry(trial: Trial) -> tuple[Window, Pads, dict[str, Any]] | None:
    """The window, its padding, and the options under which the layer pads nothing."""
    operator, options, (x, weights) = trial.layer.operator, trial.layer.options, [*trial.real, None, None][:2]
    if x is None:
        return None
    if operator in ("Conv", "ConvInteger", "MaxPool", "AveragePool", "LpPool"):
        size = options.get("kernel_shape") or np.shape(np.asarray(weights))[2:]
        return *onnx_geometry(size, x.shape[2:], options), {"auto_pad": "NOTSET", "pads": ()}
    if operator in ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"):
        size = (options["filter_height"], options["filter_width"]) if weights is None else weights.shape[1:3]
        window = tflite_window(size, options)
        return window, window.same(x.shape[1:3]) if options["padding"] == "SAME" else [(0, 0)] * 2, {"padding": "VALID"}
    return None


def _other_pads(window: Window, pads: Pads, trial: Trial, space: tuple[int, ...]) -> Iterator[tuple[str, Pads]]:
    if "SAME" in str(trial.layer.options.get("auto_pad", trial.layer.options.get("padding"))):
        undilated = replace(window, dilations=[1] * len(pads)).same(space)
        lower = trial.layer.options.get("auto_pad") == "SAME_LOWER"
        yield "works out its SAME padding without the dilation", [(b, a) if lower else (a, b) for a, b in undilated]
    yield "pads on the other side", [(after, before) for before, after in pads]
    yield "puts all its padding at the end", [(0, before + after) for before, after in pads]
    yield "puts all its padding at the start", [(before + after, 0) for before, after in pads]
    yield "swaps the padding of height and width", pads[::-1]
    listed = [before for before, _ in pads] + [after for _, after in pads]
    yield "reads its pads as a pair for each axis", list(zip(listed[::2], listed[1::2], strict=True))
    yield "ignores its padding", [(0, 0)] * len(pads)


@family(rank=20)
def of_window(trial: Trial) -> Mistakes:
    if (found := geometry(trial)) is None or not any(map(any, found[1])):
        return
    (window, pads, valid), x, operator = found, np.asarray(trial.real[0], np.float64), trial.layer.operator
    first, options = 2 if trial.layer.format == "onnx" else 1, trial.layer.options | valid
    excludes = operator in _MEANS and not trial.layer.options.get("count_include_pad")

    def padded(pads: Pads, mode: Any = "constant", x: Array = x, **fill: Any) -> Exact | None:
        amounts = [(0, 0)] * first + [*pads] + [(0, 0)] * (x.ndim - first - len(pads))
        return trial.run({0: np.pad(x, amounts, mode, **fill)}, options=options)

    tried = [list(pads)]
    for words, other in _other_pads(window, pads, trial, x.shape[first : first + len(pads)]):
        if list(other) not in tried:
            tried.append(list(other))
            result = padded(other, constant_values=-np.inf if operator in _MAXIMA else 0)
            if result and excludes and (share := padded(other, x=np.ones_like(x))):
                result.value = result.value / share.value
            yield words, result
    if operator in _MAXIMA or excludes:
        yield (
            "counts the padding in its average" if excludes else "lets the padding count as 0 in its maximum",
            padded(pads),
        )
    if (source := trial.operands[0]) and source.quantization and source.quantization.per_tensor:
        yield "pads with 0 instead of the zero point", padded(pads, constant_values=real_of_steps(source, 0))
    if operator not in _MAXIMA:
        yield "pads by repeating the edge", padded(pads, "edge")
        yield "pads by reflection", padded(pads, "reflect")
        yield "pads with the opposite edge", padded(pads, "wrap")


@family(rank=25)
def of_edges(trial: Trial) -> Mistakes:
    """A kernel that miscounts its padding takes real cells at the far edge for it."""
    found, x = geometry(trial), trial.real[0] if trial.real else None
    if found is None or x is None or trial.layer.operator in _MAXIMA:
        return
    window, pads, _ = found
    first = 2 if trial.layer.format == "onnx" else 1
    names = ("row", "column")[-len(pads) :] if len(pads) < 3 else ("plane", "row", "column")
    for axis, (name, stride, extent, (before, after)) in enumerate(
        zip(names, window.strides, window.extent, pads, strict=True)
    ):
        size = x.shape[first + axis]
        last = min(size, (size + before + after - extent) // stride * stride + extent - before) - 1
        cut = np.where((np.arange(size) == last).reshape(-1, *[1] * (x.ndim - first - axis - 1)), 0.0, x)
        yield f"takes the last {name} that it reads for padding", trial.run({0: cut})


@family(rank=15)
def of_mirrors(trial: Trial) -> Mistakes:
    """ONNX's Pad has all its modes as options, and TFLite has an operator for each."""
    x, amounts = [*trial.real, None, None][:2]
    if trial.layer.operator == "MIRROR_PAD" and x is not None and amounts is not None:
        ways: dict[Any, str] = {"constant": "with 0", "edge": "by repeating the edge", "wrap": "with the opposite edge"}
        for mode, words in ways.items():
            yield f"pads {words} instead of mirroring", trial.giving(np.pad(x, amounts.reshape(-1, 2), mode))
