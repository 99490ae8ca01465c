"""A quantized model's float twin in its own format, from a source in another.

The quantized model gives the layers. Pairing by value shows which of the source's stand for each, and those give the
weights as they were before rounding, and the activations that the quantizer folded into a range.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from layertap.conversion.layouts import layouts
from layertap.conversion.likeness import fingerprint, gap, print_distances
from layertap.conversion.side import Side, real
from layertap.conversion.walk import Pair, Walk
from layertap.dialects import dialect
from layertap.dialects.onnx_qdq import group_of
from layertap.graph import Array, Constant, Graph, Layer, Tensor
from layertap.passes.dequantize import dequantized

_ACTIVATION = "fused_activation_function"
_LIMITS = {"RELU": (0, np.inf), "Relu": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
#: Rounded weights are nearer than this share to their originals, however coarse. Others are at about 1.4.
_SAME_WEIGHTS = 0.9
#: Fewer values than this could be that near by chance. From anywhere in the source, they must be within this share.
_MANY, _PLAINLY_THE_SAME = 1024, 1 / 16
_COMPARED, _MOST_LAYOUTS = 4, 24


def float_twin(walk: Walk, within: float = _SAME_WEIGHTS) -> Graph:
    """Of the model that `walk` has gone through. Weights that are not `within` that share of the source's stay."""
    twin, floats = dequantized(dialect(walk.model.graph).ungrouped(walk.model.graph))
    source, originals = walk.source, dict[Tensor, Tensor]()
    by_size = defaultdict[int, list[tuple[Array, Array]]](list)
    for values in _weights(source, source.model.graph.operations):
        by_size[values.size].append((fingerprint(values), values))
    pairs = {tensor: pair for pair in walk.pairs.values() for layer in pair.layers for tensor in layer.operands}
    for stored, rounded in floats.items():
        if (data := rounded.data) is None or rounded in originals or not data.size:
            continue
        own = fingerprint(data)
        alike = sorted(by_size[data.size], key=lambda each: float(print_distances(each[0], own)))[:_COMPARED]
        found = _nearest(data, [values for _, values in alike], within if data.size >= _MANY else _PLAINLY_THE_SAME)
        if found is None and stored in pairs:
            # A bias may be lost altogether, and a layer has only one.
            found = _nearest(
                data, [*_weights(source, pairs[stored].source_layers)], within if data.ndim > 1 else np.inf
            )
        if found is not None:
            originals[rounded] = replace(rounded, constant=Constant(found.astype(np.float32, order="C")))
    twin.replace_uses(originals)
    for tensor, pair in walk.pairs.items():
        if tensor.quantization and pair.layers and (limits := _lost_activation(source, pair)):
            _clamp(twin, floats[tensor], limits)
    return twin


def _constant(source: Side, tensor: Tensor | None) -> Array | None:
    values = None if tensor is None or tensor in source.model.data else source.values.get(tensor, tensor.data)
    return None if tensor is None or values is None or not (tensor.is_float and values.size) else real(tensor, values)


def _weights(source: Side, layers: list[Layer]) -> Iterator[Array]:
    """The layers' constants, and what folding a batch normalization makes of them."""
    for layer in layers:
        constants = [_constant(source, tensor) for tensor in layer.inputs]
        yield from (values for values in constants if values is not None)
        known = [values for values in constants[1:] if values is not None]
        if layer.operator != "BatchNormalization" or len(known) != 4:
            continue
        scale, offset, mean, variance = known
        factor = scale / np.sqrt(variance + layer.options.get("epsilon", 1e-5))
        yield from (factor, offset - mean * factor)
        before = source.model.producers[layer.operands[0]]
        for values in (_constant(source, tensor) for tensor in before.inputs):
            if values is not None and values.shape == factor.shape:
                yield offset + (values - mean) * factor
            for axis in range(values.ndim) if values is not None and values.ndim > 1 else ():
                if values is not None and values.shape[axis] == factor.size:
                    yield values * factor.reshape(-1, *[1] * (values.ndim - axis - 1))


def _nearest(rounded: Array, offered: list[Array], within: float) -> Array | None:
    fitting = (values for values in offered if values.size == rounded.size)
    options = [it.apply(values) for values in fitting for it in layouts(values.shape, rounded.shape)[:_MOST_LAYOUTS]]
    best = min(options, key=lambda values: gap(values, rounded), default=None)
    return best if best is not None and gap(best, rounded) < within else None


def _limits(source: Side, layer: Layer) -> tuple[float, float] | None:
    if layer.operator != "Clip":
        return _LIMITS.get(layer.options.get(_ACTIVATION, layer.operator))
    low, high = [*(_constant(source, tensor) for tensor in layer.inputs[1:]), None, None][:2]
    return (
        layer.options.get("min", -np.inf) if low is None else low.item(),
        layer.options.get("max", np.inf) if high is None else high.item(),
    )


def _lost_activation(source: Side, pair: Pair) -> tuple[float, float] | None:
    last = pair.layers[-1]
    group = group_of(last)
    has_its_own = last.operator in (*_LIMITS, "Clip") or last.options.get(_ACTIVATION, "NONE") != "NONE"
    if has_its_own or (group and len(group.tail) > 1) or not pair.source_layers:
        return None
    return _limits(source, source.model.producers[pair.match.tensor]) or _limits(source, pair.source_layers[-1])


def _clamp(twin: Graph, tensor: Tensor, limits: tuple[float, float]) -> None:
    layer, inner = twin.producers()[tensor], replace(tensor, name=f"{tensor.name}/unclamped", source=None)
    if twin.format == "onnx":
        ends = [Tensor(f"{inner.name}/{end}", (), "float32", constant=Constant(np.array(end, "f"))) for end in limits]
        clamp = dialect(twin).make("Clip", [inner, *ends], inner.name).copy(version=layer.version)
    elif name := next((name for name, own in _LIMITS.items() if own == limits), None):
        clamp = dialect(twin).make(name, [inner], inner.name)
    else:
        return
    layer.outputs = [inner if each is tensor else each for each in layer.outputs]
    twin.layers.insert(twin.layers.index(layer) + 1, clamp.copy(outputs=[tensor]))
