"""A converter's mistakes, planted at a random layer of any float model."""

import itertools

import numpy as np

from layertap.conversion.side import Model
from layertap.dialects.alternatives import SIBLINGS
from layertap.reference import Evaluator, Unsupported

from helpers import with_values

ACTIVATIONS = {"Relu", "Clip", "Tanh", "Sigmoid", "Gelu", "Erf", "HardSigmoid", "HardSwish", "LeakyRelu"}


def changes(layer):
    """Each as words, and a function that makes it in a copy of the layer."""

    def constant(slot, values):
        return lambda own: own.inputs.__setitem__(slot, with_values(own.inputs[slot], np.array(values)))

    def options(**new):
        return lambda own: own.options.update(new)

    def operator(name):
        return lambda own: vars(own).update(operator=name, source=None)

    for slot, tensor in enumerate(layer.inputs):
        if tensor and tensor.constant and tensor.is_float and tensor.data.size and "Resize" not in layer.operator:
            data = tensor.data
            yield f"constant {slot} scaled", constant(slot, data * data.dtype.type(0.9))
            if data.size > 1:
                axis = [axis for axis, size in enumerate(data.shape) if size > 1][-1]
                yield f"constant {slot} reversed", constant(slot, np.flip(data, axis))
            if data.ndim == 1 and layer.operator != "BatchNormalization":
                yield f"constant {slot} lost", constant(slot, np.zeros_like(data))
    for name, value in layer.options.items():
        if isinstance(value, float) and value:
            yield f"{name} changed", options(**{name: max(1e-2, value * 100) if value < 0.01 else value / 2})
    if layer.options.get("fused_activation_function", "NONE") != "NONE":
        yield "activation lost", options(fused_activation_function="NONE")
    if layer.operator == "Softmax":
        yield "another axis", options(axis=-2)
    if layer.operator == "Transpose":
        shape, order = layer.operands[0].shape, list(layer.options["perm"])
        for a, b in itertools.combinations(range(len(shape)), 2):
            swapped = [order[b] if at == a else order[a] if at == b else axis for at, axis in enumerate(order)]
            if shape[order[a]] == shape[order[b]] > 1:
                yield "two axes swapped", options(perm=tuple(swapped))
    if layer.operator in ACTIVATIONS:
        yield "left out", lambda own: vars(own).update(operator="Identity", inputs=own.inputs[:1], options={})
    for family in (each for each in SIBLINGS if layer.operator in each):
        yield "another operator", operator(next(name for name in family if name != layer.operator))


def mutant(graph, sample, seed, count=1):
    """A copy whose outputs differ on `sample`, with the numbers of its changed layers and the changes in words."""
    random, data = np.random.default_rng(seed), Model("", graph).data
    given = [np.asarray(sample[name]) for name in graph.named_inputs()]
    healthy = Evaluator(bounds=False).run(graph, given)
    open_layers = [each for each in graph.operations if not data.isdisjoint(each.outputs) and any(changes(each))]
    changed, planted, before = graph, {}, healthy
    while len(planted) < count:
        layer = open_layers[random.integers(len(open_layers))]
        words, change = (found := list(changes(layer)))[random.integers(len(found))]
        trial = changed.copy()
        change(trial.layers[graph.layers.index(layer)])
        try:
            outputs = Evaluator(bounds=False).run(trial, given)
        except Unsupported:
            continue
        pairs = list(zip(outputs, before, strict=True))
        is_harmed = any(a.shape != b.shape or not np.allclose(a, b, 0, 1e-4 * np.abs(b).max()) for a, b in pairs)
        if is_harmed and layer.index not in planted and all(np.isfinite(each).all() for each in outputs):
            changed, before, planted[layer.index] = trial, outputs, f"{layer.operator}: {words}"
    return changed, planted
