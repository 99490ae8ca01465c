"""`info`: what a model holds, and which backends run it."""

from collections.abc import Sequence

from layertap.base.errors import InputError
from layertap.commands.quant.mistakes import mistakes
from layertap.dialects import uses_resources
from layertap.graph import Graph, Layer, Tensor
from layertap.results.info import Info, Operand, Refusal, Support
from layertap.runtime.runtime import Runtime
from layertap.runtime.support import Trials


def _operand(tensor: Tensor) -> Operand:
    shape = [None if axis in tensor.dynamic_axes else size for axis, size in enumerate(tensor.shape)]
    quantization = tensor.quantization
    scale, zero = (
        (float(quantization.scale.flat[0]), int(quantization.zero_point.flat[0])) if quantization else (None, None)
    )
    return Operand(tensor.name, tensor.dtype, shape, list(tensor.shape), scale, zero)


def info(graph: Graph, label: str, backends: Sequence[str], runtime: Runtime) -> Info:
    tensors, trials = graph.tensors(), Trials(graph, {})
    for name in backends:
        runtime.backend(name)
    return Info(
        label,
        [*map(_operand, graph.inputs)],
        [layer.operator for layer in graph.operations],
        [*map(_operand, graph.outputs)],
        len(tensors),
        [_operand(tensor) for tensor in tensors if tensor.dynamic_axes],
        len(graph.bodies()),
        graph.other_entries,
        graph.settings,
        [_support(graph, trials, runtime, name) for name in backends],
        mistakes(graph),
    )


def _support(graph: Graph, trials: Trials, runtime: Runtime, name: str) -> Support:
    backend = runtime.backend(name)
    try:
        backend.version()
    except InputError as missing:
        return Support(name, installed=False, reason=str(missing))
    support = Support(name, reason=trials.whole(backend))
    if support.reason is None:
        return support
    # Variables can only be tried together, and a layer of constants with what reads it.
    shared = [layer for layer in graph.operations if uses_resources(layer)]
    units: list[list[Layer]] = [
        [each] for each in graph.operations if each not in trials.constant and each not in shared
    ]
    for unit in filter(None, [*units, shared]):
        if reason := trials.part(backend, unit):
            support.unsupported += [Refusal(layer.index or 0, layer.operator, reason) for layer in unit]
    support.unsupported.sort(key=lambda refusal: refusal.index)
    return support
