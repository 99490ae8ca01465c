"""A float16 model that keeps in float32 only what overflows or loses too much."""

import contextlib
import math
from collections import ChainMap
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from layertap.base.errors import InputError, RuntimeFailure
from layertap.commands.fix.proof import Measured
from layertap.commands.fix.repair import Candidate, Task
from layertap.dialects import constant_layers, dialect
from layertap.graph import Constant, Graph, Layer, Tensor
from layertap.passes.compute_in_fp32 import compute_in_fp32, is_narrow
from layertap.passes.conversions import fold_float_constants, retyped
from layertap.passes.to_fp16 import to_fp16
from layertap.quantization.comparison import Comparison
from layertap.quantization.harm import Harm, Source
from layertap.quantization.injection import Errors, Injector
from layertap.quantization.ladder import Ladder
from layertap.quantization.means.free import SLIGHT
from layertap.quantization.outputs import as_decibels
from layertap.quantization.pairing.pair import Pair, Values
from layertap.quantization.recording import Recording
from layertap.quantization.rewriting.base import without_dead_layers
from layertap.quantization.sites import rounding_error
from layertap.quantization.storage import Storage
from layertap.quantization.trials import Trials
from layertap.reference import Evaluator, Unsupported
from layertap.reference.allowance import MASK, PRECISIONS
from layertap.results.fix import Change

#: A tensor that comes this near to the largest float16 may overflow on other data.
_NEARLY_OVERFLOWS = PRECISIONS["float16"].largest / 2
#: Constants of more values than this are weights. Their rounding adds no more than that of the layer's result.
_WEIGHTS = 4096


def float_pair(graph: Graph, name: str) -> Pair:
    if graph.format != "onnx":
        raise InputError(
            f"{name} is no ONNX model, and only those are made float16. "
            "A TFLite model computes in float16 by a setting of its delegate: test that with `layertap check --fp16`."
        )
    if any(tensor.quantization or tensor.dtype == "float16" for tensor in graph.producers()):
        raise InputError(f"{name} is quantized or float16 already. Give the float32 model.")
    graph = graph.copy()
    fold_float_constants(graph)
    return Pair(without_dead_layers(graph), None, name)


@dataclass(frozen=True, eq=False)
class _Suspect:
    """Something that float16 may harm, and the layers that must be float32 to spare it."""

    tensor: Tensor
    layers: tuple[Layer, ...]
    source: Source
    why: str


class HalfPrecision:
    must_improve: ClassVar[bool] = False

    def __init__(self, task: Task) -> None:
        graph = self._graph = task.pair.graph
        self.comparison = Comparison(
            graph, list(graph.outputs), {name: name for name in graph.named_inputs()}, task.given
        )
        self.trials, self._target_db = Trials(self.comparison, task.suspects), task.target_db
        self._recording = Recording(self.comparison, task.fast, task.numbers, task.stack)
        self.numbers = self._recording.numbers
        fixed = constant_layers(graph)
        self._layers = [
            layer
            for layer in graph.operations
            if layer not in fixed
            and dialect(graph).takes_any_float(layer)
            and any(tensor.dtype == "float32" for tensor in (*layer.operands, *layer.outputs))
        ]
        tensors = self._tensors()
        suspects = [*tensors, *filter(None, map(self._constants, self._layers))]
        self._overflowing = [each for each in tensors if self._may_overflow(each)]
        held = self._recording.held(self.numbers)
        injector = Injector(self.comparison, [(each.tensor, None) for each in suspects], task.fast, task.stack)
        harm = Harm(self.comparison, injector, held, self._recording.yardstick, task.target_db)
        harms = harm.each({each: each.source for each in suspects if each not in self._overflowing}, SLIGHT)
        self._ladder = Ladder(sorted(harms, key=lambda each: -harms[each] / len(each.layers)), self._noise)

    def _tensors(self) -> list[_Suspect]:
        """A tensor is float32 only if the layers on both sides of it are."""
        makers, readers, narrowed = self._graph.producers(), self._graph.consumers(), set(self._layers)
        found = []
        for tensor, maker in makers.items():
            layers = tuple(layer for layer in (maker, *readers[tensor]) if layer in narrowed)
            if layers and tensor.dtype == "float32":
                found.append(_Suspect(tensor, layers, _rounding(tensor), f"float16 is too coarse for {tensor.name!r}"))
        return found

    def _constants(self, layer: Layer) -> _Suspect | None:
        rounded = {}
        for tensor in (each for each in layer.operands if each.constant and each.dtype == "float32"):
            half = retyped(tensor, "float16")
            if math.prod(tensor.shape) <= _WEIGHTS or not _is_like(np.asarray(tensor.data), np.asarray(half.data)):
                rounded[tensor] = replace(half, dtype="float32", constant=Constant(np.asarray(half.data, np.float32)))
        if not rounded or layer.outputs[0].dtype != "float32":
            return None
        copy = layer.copy()
        copy.rewire(rounded)
        return _Suspect(layer.outputs[0], (layer,), _computed(copy), "float16 can't hold its constants well enough")

    def _may_overflow(self, suspect: _Suspect) -> bool:
        """Masks are clamped, and a softmax ignores them also as minus infinity."""
        low, high = self._recording.ends(suspect.tensor)
        is_mask = low < -MASK / 100
        return max(high, 0 if is_mask else -low) > _NEARLY_OVERFLOWS

    def _converted(self, spared: Collection[_Suspect]) -> Graph:
        kept = {layer for each in (*self._overflowing, *spared) for layer in each.layers}
        graph = self._graph.copy()
        to_fp16(
            graph, keep={copy for copy, layer in zip(graph.layers, self._graph.layers, strict=True) if layer in kept}
        )
        _name_outputs(graph, self._graph.outputs)
        return graph

    def _noise(self, spared: Sequence[_Suspect]) -> float:
        """Where float16 is really used. On a CPU, ONNX Runtime computes much of a float16 model in float32."""
        try:
            trial = self.trials.run(
                _rounded_everywhere(self._converted(spared)), self.numbers, self._recording.outputs.__getitem__
            )
        except RuntimeFailure:
            return math.inf
        return self._recording.yardstick.excess(trial.sums, self._target_db)

    def needless(self, before: Measured | None) -> str | None:
        return None if self._layers else "The model has no float32 layer that could be float16."

    def candidate(self, aim: float) -> Candidate | None:
        spared = self._ladder.fewest(aim)
        reasons = {layer: each.why for each in spared for layer in each.layers}
        for each in self._overflowing:
            peak = max(map(abs, self._recording.ends(each.tensor)))
            reasons |= dict.fromkeys(each.layers, f"{each.tensor.name!r} reaches {peak:.3g}, and float16 ends at 65504")
        if len(reasons) == len(self._layers):
            return None
        changes = [
            Change(
                "float",
                [layer.index or 0],
                [layer.operator],
                [layer.outputs[0].name],
                f"Keep it in float32: {reasons[layer]}.",
            )
            for layer in self._layers
            if layer in reasons
        ]
        noise = self._ladder.noise(spared)
        notes = [
            f"{len(self._layers) - len(reasons)} of {len(self._layers)} layers are float16.",
            f"With every float16 tensor really rounded, as on a GPU, the search's samples have "
            f"{self._target_db + as_decibels(noise):.1f} dB.",
        ]
        return Candidate(self._converted(spared), changes, noise <= aim, notes=notes)

    def obstacle(self) -> str:
        return f"No part of the model can be float16 at {self._target_db:g} dB on this runtime. Lower --target."


def _rounding(tensor: Tensor) -> Source:
    def errors(_: int, values: Values) -> Errors:
        return {(tensor, None): rounding_error(values[tensor], Storage("float16"))} if tensor in values else {}

    return errors


def _computed(layer: Layer) -> Source:
    """The error of a layer that has other constants."""
    result = layer.outputs[0]

    def errors(_: int, values: Values) -> Errors:
        found = ChainMap({}, values)
        with contextlib.suppress(Unsupported):
            Evaluator(bounds=False).advance([layer], found)
            return {(result, None): np.where(np.isfinite(values[result]), found[result] - values[result], 0)}
        return {}

    return errors


def _is_like(exact: np.ndarray, half: np.ndarray) -> bool:
    """Whether weights are only rounded, to float16's usual 11 bits, and neither overflow nor underflow."""
    error = half.astype(np.float32) - exact
    return bool(np.vdot(error, error) <= 2.0**-20 * np.vdot(exact, exact))


def _name_outputs(graph: Graph, wanted: Sequence[Tensor]) -> None:
    """The conversion leaves an output's name on the float16 tensor before it."""
    by_name = {tensor.name: tensor for tensor in graph.producers()}
    renamed: dict[Tensor, Tensor] = {}
    for now, original in zip(graph.outputs, wanted, strict=True):
        if now.name != original.name:
            half = by_name[original.name]
            renamed |= {now: original, half: replace(half, name=f"{half.name}:fp16")}
    graph.replace_uses(renamed)
    for layer in graph.layers:
        layer.outputs = [renamed.get(tensor, tensor) for tensor in layer.outputs]


def _rounded_everywhere(graph: Graph) -> Graph:
    layers: list[Layer] = []
    for layer in graph.layers:
        if layer.is_operation and is_narrow(layer):
            before, wide, after = compute_in_fp32(graph, layer)
            layers += [*before, wide, *after]
        else:
            layers.append(layer)
    return replace(graph, layers=layers)
