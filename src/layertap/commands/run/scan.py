"""Signs of trouble that show without a reference: NaN, infinity, overflow, and dead or saturated tensors."""

from collections.abc import Mapping

import numpy as np

from layertap.graph import Array, Graph, Layer, Tensor, limits
from layertap.results.run import Flag, Kind

_LARGEST = {"float16": 65504.0, "float32": float(np.finfo(np.float32).max)}
_SATURATED_SHARE = 0.5


def _counts(tensor: Tensor, values: Array) -> dict[Kind, int]:
    if not values.size or values.dtype.kind == "b" or not (tensor.is_float or tensor.quantization):
        return {}
    if tensor.quantization:
        zero, low, high = int(tensor.quantization.zero_point.flat[0]), int(values.min()), int(values.max())
        if low == high == zero:
            return {"zero": values.size} if values.size > 1 else {}
        # An end of the range that stands for 0 is where a ReLU puts things.
        ends = [end for end in limits(tensor.dtype) if end != zero and end in (low, high)]
        count = sum(int(np.count_nonzero(values == end)) for end in ends)
        return {"saturated": count} if count > max(1, _SATURATED_SHARE * values.size) else {}
    with np.errstate(invalid="ignore"):
        sizes = np.abs(values)
        peak, largest = float(sizes.max()), _LARGEST.get(tensor.dtype, np.inf)
    if peak < largest:
        return {"zero": values.size} if peak == 0 and values.size > 1 else {}
    # float16 has so few values that a result may well round to its largest; only float32 is ever clamped.
    clamped = sizes == largest if tensor.dtype == "float32" else False
    masks: dict[Kind, Array | bool] = {"nan": np.isnan(values), "infinity": np.isinf(values), "overflow": clamped}
    return {kind: count for kind, mask in masks.items() if (count := int(np.count_nonzero(mask)))}


class Health:
    def __init__(self, graph: Graph) -> None:
        self._layers = [layer for layer in graph.layers if layer.outputs]
        self._first: dict[Kind, tuple[int, Flag]] = {}
        self._affected: dict[Kind, set[Layer]] = {}

    def add(self, values: Mapping[Tensor, Array], sample: int) -> None:
        masked: set[Tensor] = set()
        for position, layer in enumerate(self._layers):
            for tensor in (each for each in layer.outputs if each in values):
                counts = _counts(tensor, values[tensor])
                if counts.keys() & {"infinity", "overflow"} and _is_mask(layer, values[tensor], masked):
                    masked.add(tensor)
                    counts = {kind: count for kind, count in counts.items() if kind == "nan"}
                for kind, count in counts.items():
                    self._affected.setdefault(kind, set()).add(layer)
                    if kind not in self._first or position < self._first[kind][0]:
                        flag = Flag(
                            kind,
                            layer.name,
                            layer.index,
                            layer.operator,
                            tensor.name,
                            sample,
                            count,
                            values[tensor].size,
                        )
                        self._first[kind] = position, flag

    def flags(self) -> list[Flag]:
        for kind, (_, flag) in self._first.items():
            flag.layers = len(self._affected[kind])
        return [flag for _, flag in sorted(self._first.values(), key=lambda pair: pair[0])]


def _is_mask(layer: Layer, result: Array, masked: set[Tensor]) -> bool:
    """Attention adds minus infinity, or the lowest float, on purpose: it comes from one of the model's constants."""
    if result.dtype.kind == "c" or (result >= _LARGEST["float32"]).any():
        return False
    constants = (tensor.data for tensor in layer.operands if tensor.is_float and "complex" not in tensor.dtype)
    lowest = any(data is not None and (data.astype(np.float32) <= -_LARGEST["float32"]).any() for data in constants)
    return lowest or not masked.isdisjoint(layer.operands)
