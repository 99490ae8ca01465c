"""An operator among the neighbours that runtimes fuse it with, and those that they must not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layertap.generators.choices import Whole
from layertap.generators.onnx.maker import Maker
from layertap.generators.onnx.quantized import covering
from layertap.graph import limits

#: The operators that are probed in chains, and between DequantizeLinear and QuantizeLinear.
_NAMES = """
Conv ConvTranspose MatMul Gemm MaxPool AveragePool GlobalAveragePool Resize Add Sub Mul Div Relu LeakyRelu Clip
Sigmoid Tanh Softmax ReduceMean ReduceSum ReduceMax BatchNormalization LayerNormalization Pad Transpose Reshape Concat
Slice Split Gather Where
"""
CHAINED = _NAMES.split()


class ChainMaker(Maker):
    oldest_opset = 13

    def data(self, shape: Sequence[int], low: float | None = None, high: float | None = None) -> str:
        """It may come through layers that round nothing, so that the operator's own error stands out."""
        steps = [self.pick("", "", "Transpose", "Transpose", "Pad", "Reshape", "Mul", "Relu", "Cast") for _ in "ab"]
        return self._through(steps if shape and low is None else [], list(shape), low, high)

    def _through(self, steps: list[str], shape: list[int], low: float | None, high: float | None) -> str:
        """The first of `steps` is the last to run."""
        if not steps:
            return super().data(shape, low, high)

        def before(shape: list[int]) -> str:
            return self._through(steps[1:], shape, low, high)

        match steps[0]:
            case "Transpose":
                order = self._permutation(len(shape))
                return str(self.add("Transpose", before([shape[axis] for axis in np.argsort(order)]), perm=order))
            case "Pad":
                # Padding of height and width alone is what gets fused.
                first = 2 if len(shape) > 2 and not self.rarely(4) else 0
                pads = [[self.whole(0, size // 3 * (axis >= first)) for axis, size in enumerate(shape)] for _ in "ab"]
                x, fill = before((shape - np.sum(pads, 0)).tolist()), self.pick(None, 0.0, 1.0, "edge")
                mode = "edge" if fill == "edge" else None
                return str(self.add("Pad", x, pads[0] + pads[1], None if mode else fill, mode=mode))
            case "Reshape":
                return str(self.add("Reshape", before(shape[::-1]), shape))
            case "Mul":
                return str(self.add(self.pick("Mul", "Div"), before(shape), self.pick(0.5, -2.0, 1.0)))
            case "Relu":
                return str(self.add(self.pick("Relu", "Neg", "Identity"), before(shape)))
            case "Cast":
                return str(self.add("Cast", self.add("Cast", before(shape), to=11), to=1))
        return before(shape)

    def _permutation(self, rank: int) -> list[int]:
        last_two = [*range(rank - 2), *range(rank)[:-3:-1]]
        return self.pick(
            last_two,
            last_two,
            self.order(rank),
            [0, *range(2, rank), 1][:rank],
            [0, rank - 1, *range(1, rank - 1)][:rank],
        )

    def finish(self, output: str) -> str:
        for _ in range(self.whole(0, 3)):
            output = self._then(output)
        return output

    def _then(self, x: str) -> str:
        step = self.pick("", "activation", "Clip", "arithmetic", "residual", "norm", "Transpose", "Reshape", "gate")
        shape = self.model.value(x).shape if step in ("arithmetic", "residual", "norm", "Transpose") else ()
        made: Any = x
        match step:
            case "activation":
                made = self.add(self.pick("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid"), x)
            case "Clip":
                made = self.add("Clip", x, *self.pick((0.0, 6.0), (-1.0, 1.0), (0.5, None), (None, -0.5)))
            case "arithmetic":
                by_channel = (*shape[1:2], *[1] * (len(shape) - 2))
                operands = x, self.values(self.pick(by_channel, (), shape[-1:], self.broadcastable(shape)), 0.5, 2)
                operator = self.pick("Add", "Mul", "Sub", "Div")
                made = self.add(operator, *(operands[::-1] if operator != "Div" and self.flag() else operands))
            case "residual":
                made = self.add(self.pick("Add", "Sum"), x, super().data(shape, -4, 4))
            case "norm" if len(shape) > 1:
                parameters = (self.values(shape[1:2], 0.2, 2) for _ in range(4))
                made = self.add("BatchNormalization", x, *parameters, **self.maybe(epsilon=[0.5]))
            case "Transpose" if shape:
                made = self.add("Transpose", x, perm=self._permutation(len(shape)))
            case "Reshape":
                made = self.add("Reshape", x, [-1])
            case "gate":
                made = self.add("Mul", x, self.add(self.pick("Sigmoid", "HardSigmoid"), x))
        return str(made)


class QdqMaker(Maker):
    """Runtimes replace the operator and its DequantizeLinear and QuantizeLinear by an integer kernel."""

    oldest_opset = 13

    def __init__(self, operator: str, whole: Whole, stored: str) -> None:
        self._stored, self._scales = stored, list[Any]()
        self._first: tuple[Any, Any] | None = None
        super().__init__(operator, whole, "float32")

    def data(self, shape: Sequence[int], low: float | None = None, high: float | None = None) -> str:
        if low is None or high is None:
            scale, zero = covering(np.array(self.pick((-4, 4), (0, 6), (-2, 9), (-30, 30))), self._stored)
            stored = self.steps(shape, self._stored, int(zero))
        else:
            scale, zero = covering(np.array([low, high]), self._stored)
            stored = np.asarray(np.rint(self.values(shape, low, high) / scale) + zero).astype(self._stored)
        self._scales.append(scale)
        self._first = self._first or (scale, zero)
        return str(self.add("DequantizeLinear", self.feed(stored), scale, zero))

    def operand(self, shape: Sequence[int], low: float | None = None, high: float | None = None) -> str:
        return self.data(shape, low, high)

    def weights(self, shape: Sequence[int], axis: int = 0) -> str:
        values, by_channel = self.random.normal(0, 0.5, shape), len(shape) > 1 and self.flag()
        if by_channel and self.rarely(4):
            # Training leaves some channels all but dead.
            np.moveaxis(values, axis, 0)[0] *= 1e-3
        others = tuple(each for each in range(len(shape)) if each != axis or not by_channel)
        scale = (np.abs(values).max(others, keepdims=True) / limits("int8")[1]).astype(np.float32)
        stored, scale = np.rint(values / scale).astype(np.int8), scale.reshape(-1 if by_channel else ())
        self._scales.append(scale)
        zero = np.zeros(scale.shape, np.int8)
        return str(self.add("DequantizeLinear", stored, scale, zero, axis=axis if by_channel else None))

    def bias(self, shape: Sequence[int]) -> str | None:
        if len(self._scales) != 2 or len(shape) != 1 or self._scales[1].size not in (1, shape[0]):
            return super().bias(shape)
        if not self.flag():
            return None
        scale = np.asarray(self._scales[0] * self._scales[1])
        stored = np.rint(np.clip(self.values(shape, -1, 1) / scale, -(2**29), 2**29)).astype(np.int32)
        return str(self.add("DequantizeLinear", stored, scale, axis=0 if scale.ndim else None))

    def finish(self, output: str) -> str:
        if self.rarely(4):
            output = self.add("Relu", output) if self.flag() else self.add("Clip", output, 0.0, self.pick(6.0, 1.0))
        if self._first and self.rarely(3):
            # Quantizers give a layer that only moves values its input's range, and runtimes then drop the pair.
            scale, zero = self._first
        else:
            scale, zero = covering(self.model.value(output), self._stored, self.pick(1.0, 0.5))
        return str(self.add("QuantizeLinear", output, scale, zero))
