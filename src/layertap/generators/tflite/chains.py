"""An operator among the neighbours that runtimes fuse it with, and those that they must not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layertap.generators.tflite.maker import Maker, covering
from layertap.graph import Tensor

#: The operators that are probed in chains, on float32 and int8.
_NAMES = """
CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL AVERAGE_POOL_2D MAX_POOL_2D RESIZE_BILINEAR ADD
SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE SQUARE RSQRT LOGISTIC RELU RELU6 SOFTMAX MEAN SUM REDUCE_MAX PAD
TRANSPOSE RESHAPE CONCATENATION SLICE STRIDED_SLICE
"""
CHAINED = _NAMES.split()


class ChainMaker(Maker):
    def data(
        self, shape: Sequence[int], low: float | None = None, high: float | None = None, like: Tensor | None = None
    ) -> Tensor:
        """It may come through a layer that only moves values, so that the operator's own error stands out."""
        step = self.pick("", "PAD", "PADV2", "MIRROR_PAD", "TRANSPOSE", "RESHAPE", "RELU")
        if not step or not shape or low is not None:
            return super().data(shape, low, high, like)
        settings: list[Any] = []
        options: dict[str, Any] = {"mode": "SYMMETRIC"} if step == "MIRROR_PAD" else {}
        if step == "TRANSPOSE":
            settings = [self.order(len(shape))]
            shape = [shape[axis] for axis in np.argsort(settings[0])]
        elif step == "RESHAPE":
            settings, shape = [list(map(int, shape))], shape[::-1]
        elif "PAD" in step:
            # Padding of height and width alone is what gets fused.
            axes = range(len(shape)) if len(shape) < 4 or self.flag() else (1, 2)
            settings = [[[self.whole(0, size // 3 * (axis in axes)) for _ in "ab"] for axis, size in enumerate(shape)]]
            shape = [size - sum(amounts) for size, amounts in zip(shape, settings[0], strict=True)]
        x = super().data(shape, low, high, like)
        return self.build.layer(step, x, *settings, *[self.scalar(x)] * (step == "PADV2"), **options)

    def weights(self, shape: Sequence[int], axis: int | None = None, dtype: str | None = None) -> Tensor:
        if self.kind == "float32" and self.rarely(4):
            return self.build.layer("DEQUANTIZE", self.floats(*shape).astype(np.float16))
        return super().weights(shape, axis, dtype)

    def finish(self, output: Tensor) -> Tensor:
        for _ in range(self.whole(0, 3)):
            output = self._then(output)
        return output

    def _then(self, x: Tensor) -> Tensor:
        step = self.pick("", "clamp", "arithmetic", "limit", "residual", "square", "TRANSPOSE", "RESHAPE", "gate")
        add = self.build.layer
        match step:
            case "clamp":
                return add(self.pick("RELU", "RELU6", "RELU_N1_TO_1"), x)
            case "arithmetic":
                operands = x, self._constant(self.pick(x.shape[-1:], (), self.broadcastable(x.shape)))
                activation = self.pick("NONE", "RELU", "RELU6")
                operator = self.pick("ADD", "MUL", "SUB")
                return self.fitted(
                    add(operator, *self.pick(operands, operands[::-1]), fused_activation_function=activation)
                )
            case "limit":
                limit = self.build.constant(self.pick(0.0, 6.0, -0.5), x.dtype, x.quantization)
                return add(self.pick("MAXIMUM", "MINIMUM"), x, limit)
            case "residual":
                return self.fitted(add("ADD", x, super().data(x.shape, -4, 4)))
            case "square":
                return self.fitted(add("MUL", x, x))
            case "TRANSPOSE" if x.shape:
                return add(step, x, self.order(len(x.shape)))
            case "RESHAPE":
                return add(step, x, [-1])
            case "gate" if not self.quantized:
                return add("MUL", x, add(self.pick("LOGISTIC", "TANH"), x))
        return x

    def _constant(self, shape: Sequence[int]) -> Tensor:
        return self.build.constant(
            self.floats(*shape), self.dtype, covering(-2, 2, self.dtype) if self.quantized else None
        )
