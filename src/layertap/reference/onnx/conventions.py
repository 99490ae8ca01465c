"""What ONNX's operators have in common: attributes, the types that we claim, and QDQ groups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.dialects.onnx_qdq import group_of
from layertap.graph import Array, Layer
from layertap.reference.allowance import FLOAT32, PRECISIONS
from layertap.reference.kernel import Call, Caller, Exact, Kernel, Table, Unknown, as_results

_CLAIMED = {
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)),
    *("bool", "float16", "bfloat16", "float32", "float64", "sequence", "omitted"),
}
# These repeat what the tensors already say, or choose a precision that is at least the tensors' own.
_NO_EFFECT = {
    "kernel_shape",
    "stash_type",
    "to",
    "dtype",
    "output_dtype",
    "saturate",
    "round_mode",
    "hidden_size",
    "seed",
}
#: They work out their statistics in `stash_type`, which is float32 by default, even for float64 data.
_STASHING = {"LayerNormalization", "GroupNormalization", "RMSNormalization", "SimplifiedLayerNormalization"}


class _OnnxTable(Table):
    def find(self, layer: Layer) -> Kernel | None:
        return self.kernels.get("(function)" if "function" in layer.subgraphs else layer.operator)

    def prepare(self, kernel: Kernel, call: Call) -> list[Array | None]:
        """Integers are plain integers here: only a quantized operator knows their scale."""
        for dtype in {each.dtype for each in (*call.layer.operands, *call.layer.outputs)} - _CLAIMED:
            raise Unknown(f"the reference has no {call.layer.operator} for the type {dtype}")
        group = group_of(call.layer)
        inputs: list[Array | None] = []
        given = _only_gathered_rows(call) if call.layer.operator == "Gather" else call.stored
        for slot, (tensor, stored) in enumerate(zip(call.layer.inputs, given, strict=True)):
            if group and (via := group.dequantizers[slot]):
                inputs.append(_overflowed(self._member(via, stored, call.evaluator).value, via))
            elif (
                tensor
                and stored is not None
                and tensor.is_float
                and not kernel.raw
                and not (kernel.moves and stored.itemsize > 2)
            ):
                inputs.append(stored.astype(np.float64))
            else:
                inputs.append(stored)
        return inputs

    def _member(self, layer: Layer, first: Array | None, evaluator: Caller) -> Exact:
        """A layer of a group, unrounded, on `first` and its own constants."""
        kernel = self.kernels[layer.operator]
        inner = Call(layer, [first, *(tensor.data if tensor else None for tensor in layer.inputs[1:])], evaluator)
        return self.apply(kernel, self.prepare(kernel, inner), inner)[0]

    def apply(self, kernel: Kernel, inputs: list[Array | None], call: Call) -> list[Exact]:
        wanted, layer = kernel.keywords(), call.layer
        keywords: dict[str, Any] = {name: value for name, value in layer.options.items() if name in wanted}
        is_double = bool(layer.outputs) and layer.outputs[0].dtype == "float64"
        for name in (
            layer.options.keys() - keywords.keys() - _NO_EFFECT - set(kernel.reads)
            if "function" not in layer.subgraphs
            else ()
        ):
            raise Unknown(f"the reference doesn't know {layer.operator}'s attribute {name}")
        keywords |= {name: value for name, value in (("call", call), ("opset", layer.version)) if name in wanted}
        if is_double:
            # An attribute is a float32, also where it is left at its default.
            defaults = getattr(kernel.function, "__kwdefaults__", None) or {}
            keywords = {
                name: float(np.float32(each)) for name, each in defaults.items() if isinstance(each, float)
            } | keywords
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        if group := group_of(layer):
            output, evaluator = layer.outputs[0], call.evaluator
            call.as_observed = lambda values: output.real(output.stored(self._activated(values, group.tail, evaluator)))
        results = as_results(kernel.function(*inputs, **keywords))
        if is_double and _is_defined_in_float32(layer):
            results = list(map(_as_from_float32, results))
        if group:
            results[0].value = self._activated(results[0].value, group.tail, call.evaluator)
        return results

    def _activated(self, values: Array, tail: Sequence[Layer], evaluator: Caller) -> Array:
        """The `tail` of a group ends in its quantizer."""
        for activation in tail[:-1]:
            values = self._member(activation, values, evaluator).value
        return values


def _is_defined_in_float32(layer: Layer) -> bool:
    """In part, whatever its type: its statistics, or the constants in the standard's function for it."""
    if layer.operator in _STASHING:
        return bool(layer.options.get("stash_type", 1) == 1)
    return layer.operator == "HardSwish" or (layer.operator, layer.options.get("approximate")) == ("Gelu", "tanh")


def _as_from_float32(result: Exact) -> Exact:
    own, ratio = result.roundoff, FLOAT32.unit / PRECISIONS["float64"].unit
    return replace(result, roundoff=lambda: own() * ratio) if own else result


def _overflowed(real: Array, dequantizer: Layer) -> Array:
    """A group's layers still hand each other floats, and a mask's lowest step may lie beyond those."""
    precision = PRECISIONS.get(dequantizer.outputs[0].dtype, FLOAT32)
    if float(np.max(np.abs(np.asarray(dequantizer.operands[1].data)), initial=0)) * 2**32 < precision.largest:
        return real
    rounded = precision.round(real)
    return np.where(np.isinf(rounded), rounded, real)


def _only_gathered_rows(call: Call) -> Sequence[Array | None]:
    """A quantized table of one scale, cut to the rows that are read, so that only those are dequantized."""
    group = group_of(call.layer)
    via = group.dequantizers[0] if group else None
    if via is None or np.size(np.asarray(via.operands[1].data)) != 1:
        return call.stored
    rows, indices = np.unique(np.asarray(call.stored[1]), return_inverse=True)
    picked = np.take(np.asarray(call.stored[0]), rows, call.layer.options.get("axis", 0))
    return [picked, indices.reshape(np.shape(np.asarray(call.stored[1])))]


def filled(given: Sequence[Any], count: int) -> list[Any]:
    """`count` inputs, with None for the optional ones that are left out."""
    return [*given, *[None] * count][:count]


def unwritten(values: Array, slot: int, call: Call) -> Exact:
    """An output that kernels needn't write, so that whatever the runtime gave is as right as `values`."""
    seen = call.hint(slot, values.shape)
    return Exact(values if seen is None else seen, extra=np.inf)


def opt(values: Array | None, default: Any) -> Any:
    """An optional scalar input."""
    return default if values is None else values.reshape(-1)[0].item()


table = _OnnxTable()


def microsoft(*names: str, **settings: Any) -> Any:
    """`table.kernel`, for ONNX Runtime's own domain."""
    return table.kernel(*(f"com.microsoft.{name}" for name in names), **settings)


def refuse(call: Call, **options: Any) -> None:
    """Give up on a layer that uses any of these attributes or inputs, each None or 0 where it is unused."""
    for name, value in options.items():
        if isinstance(value, np.ndarray) or value:
            raise Unknown(f"the reference has no {call.layer.operator} with {name}")
