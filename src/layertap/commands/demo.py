"""The demo's model, its two checks, and its repair."""

from typing import Any

import numpy as np

from layertap.backends.catalog import open_backend
from layertap.backends.planted import Planted
from layertap.base.files import PathLike
from layertap.builder import Builder
from layertap.commands.check.command import check
from layertap.commands.fix.kernels import fix_kernels
from layertap.commands.fix.options import FixOptions
from layertap.graph import Graph, Quantization, Tensor
from layertap.results.check import CheckResult
from layertap.results.fix import FixResult

_WIDTH, _LIVE = 192, "litert-ref"


def model() -> Graph:
    """A small int8 segmenter for a strip of pixels, with seeded random weights."""
    random, build = np.random.default_rng(7), Builder("demo model")

    def convolve(
        operator: str, x: Tensor, shape: tuple[int, ...], name: str, activation: str, **options: Any
    ) -> Tensor:
        assert x.quantization is not None
        axis = 0 if operator == "CONV_2D" else 3
        values = random.normal(0, np.sqrt(shape[axis] / np.prod(shape)), shape)
        scales = np.abs(np.moveaxis(values, axis, 0)).reshape(shape[axis], -1).max(1) / 127
        weights = build.constant(values, "int8", Quantization(scales, axis=axis))
        bias = build.constant(random.normal(0, 0.1, shape[axis]), "int32", Quantization(scales * x.quantization.scale))
        output = Quantization(0.008, -128) if activation == "RELU" else Quantization(0.012)
        return build.layer(
            operator, x, weights, bias, name=name, quantization=output, fused_activation_function=activation, **options
        )

    strip = build.input("strip", (1, 12, 2 * _WIDTH, 3), "int8", Quantization(1 / 128))
    stem = convolve("CONV_2D", strip, (8, 3, 3, 3), "stem", "RELU", stride_h=2, stride_w=2)
    x = convolve("DEPTHWISE_CONV_2D", stem, (1, 3, 3, 8), "depthwise", "RELU")
    x = convolve("CONV_2D", x, (8, 1, 1, 8), "project", "NONE")
    x = build.layer("ADD", x, stem, name="residual", quantization=Quantization(0.012, -40))
    x = build.layer("RESIZE_BILINEAR", x, [12, 3 * _WIDTH], name="upsample", half_pixel_centers=True)
    x = convolve("CONV_2D", x, (2, 1, 1, 8), "logits", "NONE")
    build.output(build.layer("LOGISTIC", x, name="mask", quantization=Quantization(1 / 256, -128)))
    return build.graph()


def healthy_run() -> CheckResult:
    return check(model(), "xnnpack")


def faulty_run() -> tuple[CheckResult, str]:
    """A check that finds a fault, and whether that fault is live or planted."""
    live = check(model(), _LIVE, details=True)
    if live.findings:
        return live, "A live fault: the same model on LiteRT's reference kernels, with nothing planted"
    return planted_run(), "A planted fault: this LiteRT has no live one here, so layer 1 runs with a wrong dilation"


def _planted() -> Planted:
    def damage(graph: Graph) -> None:
        for layer in graph.operations:
            if layer.operator == "DEPTHWISE_CONV_2D" and layer.operands[0].quantization:
                layer.options["dilation_w_factor"] = 2

    return Planted(open_backend("xnnpack"), damage)


def planted_run() -> CheckResult:
    with _planted() as backend:
        return check(model(), backend, details=True)


def repair(faulty: CheckResult, output: PathLike) -> FixResult:
    """For the runtime of that check."""
    with open_backend(_LIVE) if faulty.backend == _LIVE else _planted() as backend:
        return fix_kernels(model(), None, output, backend, FixOptions())
