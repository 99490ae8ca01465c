"""Replaying, on another runtime, a layer that the reference lacks."""

import numpy as np

from layertap.base.errors import InputError, RuntimeFailure
from layertap.dialects import dialect, is_stateful
from layertap.graph import Array, Graph, Layer, Tensor, cut
from layertap.judging.distance import peak
from layertap.judging.observation import Values
from layertap.probing.probe import Probe, Suspect
from layertap.reference import Evaluator, Exact, Expected, Unsupported
from layertap.reference.allowance import STEPS, for_sum
from layertap.runtime.options import OptimizerOptions

_CANDIDATES = {"tflite": ("litert-ref", "litert", "xnnpack"), "onnx": ("onnxruntime", "openvino")}


def second_opinion(suspect: Suspect, graph: Graph, layers: list[Layer], observed: Values) -> tuple[str, list[Expected]]:
    """The last of `layers` is the one in question; the others compute inputs of it that weren't observed."""
    layer = layers[-1]
    if any(is_stateful(each) or dialect(each).is_random(each) for each in layers):
        raise Unsupported("it is random or has state, so it can't be replayed alone")
    alone = cut(graph, layers, [tensor for tensor in layer.outputs if dialect(layer).can_tap(tensor)])
    if not alone.outputs or not all(tensor in observed for tensor in alone.inputs):
        raise Unsupported("no runtime hands over its tensors")
    sample = {tensor.name: observed[tensor] for tensor in alone.inputs}
    for backend in _CANDIDATES[graph.format]:
        if backend == suspect.backend:
            continue
        # On some processors, OpenVINO would choose bfloat16.
        options = OptimizerOptions(model_options={"openvino": {"precision": "f32"}})
        try:
            with Probe(Suspect(suspect.runtime, backend, options), alone, False) as probe:
                values = probe.run(sample)
        except (InputError, RuntimeFailure):
            continue
        if not all(tensor in values for tensor in alone.outputs):
            continue
        terms = max((int(np.prod(tensor.shape)) for tensor in layer.operands), default=1)
        return backend, [_as_expected(tensor, values[tensor], terms) for tensor in alone.outputs]
    raise Unsupported("no other runtime can run it")


def _as_expected(tensor: Tensor, stored: Array, terms: int) -> Expected:
    """Both sides are rounded, and nothing is known of the operator: allow twice what its longest sum could give."""
    real = tensor.real(stored)

    def roundoff() -> Array:
        return 2 * for_sum(terms, peak(real))

    return Expected(tensor, Exact(real, roundoff, steps=2 * STEPS), Evaluator().precision_of(tensor))
