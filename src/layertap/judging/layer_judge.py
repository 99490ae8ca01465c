"""Judging each layer on the inputs that the runtime itself gave it."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.dialects import constant_layers, is_stateful
from layertap.graph import Array, Graph, Layer, Tensor, ancestors
from layertap.judging.evidence import Evidence
from layertap.judging.layer_record import LayerRecord
from layertap.judging.maps import layer_view
from layertap.judging.measure import Measure, Tolerance, distance, measure
from layertap.judging.observation import Blur, Values
from layertap.judging.regions import RegionJudgement, judge_region
from layertap.judging.replay import Replay
from layertap.judging.rounding_bias import Roundings
from layertap.reference import FLOAT32, Evaluator, Expected, Precision, State, Unknown, Unsupported
from layertap.reference.folding import Folded, large_folds

# Recomputing a float layer from this many layers back may move it by up to this share of its peak.
_FUSED_DEPTH, _FUSED_SHARE = 5, 2.0**-14
#: For layers that the reference lacks: who else ran them on these values, and what they gave.
SecondOpinion = Callable[[list[Layer], Values], tuple[str, list[Expected]]]


class LayerJudge:
    """Takes samples one at a time, and keeps a record for each layer. Any subset of the tensors may be observed."""

    def __init__(
        self,
        graph: Graph,
        tolerance: Tolerance,
        precision: Precision = FLOAT32,
        second_opinion: SecondOpinion | None = None,
        only: Collection[Layer] | None = None,
        cells: int = 0,
    ) -> None:
        self._cells = cells
        self.graph, self.tolerance, self.precision = graph, tolerance, precision
        self.records = {layer: LayerRecord(layer) for layer in graph.operations if only is None or layer in only}
        #: For the latest sample, the allowance on each graph output.
        self.output_allowances: dict[Tensor, tuple[Expected, Any]] = {}
        self._second_opinion = second_opinion
        self._producers, self._outputs = graph.producers(), set(graph.outputs)
        self._constant = constant_layers(graph)
        self._folds = large_folds(graph, self._constant)
        self._order = {layer: position for position, layer in enumerate(graph.operations)}
        self._evaluator = Evaluator(precision=precision)
        self._sample = -1
        self._observed: Values = {}

    def reset(self) -> None:
        self._evaluator.state.clear()

    def add(self, observed: Values, blur: Blur | None = None) -> None:
        """Judge one inference. `observed` holds its inputs too; `blur` is what printing may have done to floats."""
        self._blur = blur or {}
        self._sample += 1
        self._earlier = self._observed
        self._observed = {tensor: observed[tensor] for tensor in self._producers if tensor in observed} | {**observed}
        #: Observed values, and the exact ones that follow from them where a tensor was not observed.
        self._values: dict[Tensor, Array] = Folded(self._folds, observed)
        self._states: dict[Layer, State] = {}
        self._faulty: set[Layer] = set()
        self.output_allowances = {}
        for layer, record in self.records.items():
            self._judge(layer, record)
        self._values, self._earlier = {}, {}

    def _judge(self, layer: Layer, record: LayerRecord) -> None:
        if layer.outputs and layer.outputs[0] in self._folds and layer.outputs[0] not in self._observed:
            record.covered, record.judged_by = True, "reference"
            return
        if is_stateful(layer):
            self._states[layer] = dict(self._evaluator.state)
        try:
            results = self._expect(layer, record)
        except Unsupported as error:
            record.unchecked = record.unchecked or str(error)
            return
        record.rounded = any(each.is_rounded or each.tensor.quantization for each in results)
        # With nothing to look at, these show only in what later layers give.
        record.covered |= layer in self._constant or not any(tensor.is_numeric for tensor in layer.outputs)
        for expected in results:
            if expected.tensor in self._observed:
                self._compare(layer, self._behind(layer, self._observed.__contains__), expected, record)
            else:
                self._values[expected.tensor] = expected.stored

    def _behind(self, layer: Layer, stop: Callable[[Tensor], bool]) -> list[Layer]:
        found = ancestors(layer.operands, self._producers, stop)
        return sorted(found, key=self._order.__getitem__)

    def _expect(self, layer: Layer, record: LayerRecord) -> list[Expected]:
        try:
            results = self._evaluator.expect(layer, self._values, self._observed)
        except Unknown as error:
            if self._second_opinion is None:
                raise
            try:
                record.judged_by, results = self._second_opinion(
                    [*self._behind(layer, self._observed.__contains__), layer], self._observed
                )
            except Unsupported as refusal:
                raise Unsupported(f"{error}, and {refusal}") from refusal
            return results
        record.judged_by = "reference"
        record.add_visits(results[0].visits if results else ())
        return results

    def _compare(self, layer: Layer, hidden: list[Layer], expected: Expected, record: LayerRecord) -> None:
        tensor = expected.tensor
        seen, allowance = self._observed[tensor], self.tolerance.allowance(expected)
        if tensor in self._blur:
            allowance = allowance + self._blur[tensor][0] * np.abs(expected.value) + self._blur[tensor][1]
        result = measure(expected, seen, allowance)
        tame = not (result.wrong or result.overflowed) or self._inputs_are_tame(layer)
        if not tame:
            result = measure(expected, seen, allowance, finite_inputs=False)
        if result.wrong and self.precision is not FLOAT32 and layer not in self._states:
            allowance = allowance + self._effect_of_rounded_inputs(layer, expected)
            result = measure(expected, seen, allowance, tame)
        if (result.wrong or result.overflowed) and (name := self._overflowing_operand(layer)):
            record.overflow = f"its input {name!r} overflows {self.precision.name}"
            record.add(Measure(tensor, result.size), self._sample)
            return
        if tensor in self._outputs:
            self.output_allowances[tensor] = expected, allowance
        for inner in (self.records[each] for each in hidden if each in self.records):
            inner.covered = True
        region = self._region(layer, hidden, expected, allowance, result, tame)
        result = region.measure if region else result
        if result.wrong and (excuse := self._on_exact_producers(layer, tensor, result)):
            result, record.note = excuse, "right on the exact value of its faulty producer, which is what it read"
        elif result.wrong and (excuse := self._as_fused(layer, expected, result)):
            result, record.note = excuse, "right on the inputs of the layers before it, from which it was computed"
        elif result.wrong and not tame and not tensor.is_float:
            record.unchecked = "its inputs hold NaN or infinity, on which its result is undefined"
            return
        elif tensor.quantization and not (region or result.wrong) and self._rounds_once(expected, record):
            roundings = record.roundings.setdefault(tensor, Roundings(tensor))
            if roundings.add(expected, seen) and not record.leaning:
                record.leaning = self._evidence([*hidden, layer], tensor, None)
        if result.wrong:
            self._faulty.add(layer)
        if result.wrong and record.judged_by == "reference":
            own = None if allowance is expected.allowance else allowance
            result.evidence = self._evidence([*hidden, layer], tensor, region.could_hide if region else own)
        if result.overflowed and tame:
            share = f"{result.overflowed:,} of {result.size:,} elements"
            peak = distance(expected.value, np.zeros_like(expected.value))
            record.overflow = f"{share} overflow {expected.precision.name}: exact values reach {peak:.3g}"
        record.add(result, self._sample, region)
        record.watch(tensor, seen)
        if self._cells and record.worst is result:
            record.view = layer_view(
                layer,
                expected,
                seen,
                region.could_hide if region and len(region.layers) > 1 else allowance,
                self._sample,
                self._cells,
            )

    def _evidence(self, layers: list[Layer], tensor: Tensor, allowance: Any) -> Evidence:
        replay = Replay(layers, self._observed, self._states, self.precision)
        return Evidence(replay, tensor, self._observed, self._earlier.get(tensor), self._sample, allowance)

    def _rounds_once(self, expected: Expected, record: LayerRecord) -> bool:
        """Whether the rule on biased rounding applies: to 8-bit results with the plain allowance."""
        plain = expected.exact.extra is None and self.tolerance.steps is None and record.judged_by == "reference"
        return plain and expected.tensor.dtype in ("int8", "uint8")

    def _region(
        self, layer: Layer, hidden: list[Layer], expected: Expected, allowance: Any, alone: Measure, tame: bool
    ) -> RegionJudgement | None:
        """Judge the layer together with the unobserved ones before it, if those can have any part in its result."""
        computing = [each for each in hidden if any(tensor.is_numeric for tensor in each.outputs)]
        moving = any(each not in self._constant for each in computing)
        blurred = any(tensor in self._blur for tensor in layer.operands)
        if not (moving or layer.subgraphs or (alone.wrong and (computing or blurred))):
            return None
        replay = Replay([*hidden, layer], self._values, self._states, self.precision, self._blur)
        judgement = judge_region(replay, expected, self._observed[expected.tensor], allowance, tame)
        if judgement.measure.wrong and not (moving or layer.subgraphs):
            # Folded weights and printed inputs leave it one layer.
            return None
        return replace(judgement, layers=[*(inner for inner in computing if inner not in self._constant), layer])

    def _operand_values(self, layer: Layer) -> dict[Tensor, Array]:
        found = ((tensor, self._values.get(tensor, tensor.data)) for tensor in layer.operands if tensor.is_float)
        return {tensor: values for tensor, values in found if values is not None}

    def _inputs_are_tame(self, layer: Layer) -> bool:
        """False if the layer inherits NaN, infinity or a clamped overflow."""
        return all(
            (np.abs(tensor.real(values)) < self._evaluator.precision_of(tensor).largest).all()
            for tensor, values in self._operand_values(layer).items()
            if tensor.constant is None or self.precision is FLOAT32
        )

    def _overflowing_operand(self, layer: Layer) -> str | None:
        """An operand that is fine as float32, but too large for the precision that the layer computes in."""
        for tensor, values in self._operand_values(layer).items():
            if tensor.dtype == "float32" and (np.isinf(self.precision.round(values)) & np.isfinite(values)).any():
                return tensor.name
        return None

    def _effect_of_rounded_inputs(self, layer: Layer, expected: Expected) -> Any:
        """A runtime that computes in fewer bits first rounds the layer's inputs to them."""
        operands = self._operand_values(layer).items()
        rounded = {tensor: self.precision.round(values) for tensor, values in operands if tensor.dtype == "float32"}
        with contextlib.suppress(Unsupported), np.errstate(invalid="ignore"):
            for other in self._evaluator.expect(layer, ChainMap(rounded, self._values), self._observed):
                if other.tensor is expected.tensor and other.value.shape == expected.value.shape:
                    return np.nan_to_num(np.abs(other.value * 1.0 - expected.value), posinf=0)
        return 0.0

    def _on_exact_producers(self, layer: Layer, tensor: Tensor, blamed: Measure) -> Measure | None:
        """A tap can be wrong while the next layer read the right value. Judge it again on that."""
        excuse = self._past(
            layer, tensor, {each for each in layer.operands if self._producers.get(each) in self._faulty}
        )
        # The envelope of two layers is wider than the allowance of one, so passing isn't enough: it must fit better.
        return excuse if excuse and excuse.error <= blamed.error / 2 else None

    def _as_fused(self, layer: Layer, expected: Expected, blamed: Measure) -> Measure | None:
        """A runtime may write a tapped float, and still compute the next layer in one kernel with those before it."""
        peak = distance(expected.value, np.zeros_like(expected.value)) or 0.0
        if not expected.tensor.is_float or blamed.error > _FUSED_SHARE * peak:
            return None
        skipped, edge = set[Tensor](), {layer}
        for _ in range(_FUSED_DEPTH):
            more = {
                t
                for each in edge
                for t in each.operands
                if t.is_float and t in self._producers and self._producers[t].is_operation
            }
            skipped, edge = skipped | more, {self._producers[tensor] for tensor in more}
            if excuse := more and self._past(layer, expected.tensor, skipped):
                return excuse
        return None

    def _past(self, layer: Layer, tensor: Tensor, skipped: set[Tensor]) -> Measure | None:
        """The layer's measure if it passes with exact values in place of the `skipped` observed ones."""
        if not skipped:
            return None
        layers = self._behind(layer, lambda each: each in self._observed and each not in skipped)
        replay = Replay([*layers, layer], self._values, self._states, self.precision, self._blur)
        try:
            results = replay.evaluator(layer).expect(layer, replay.run(count=len(layers)), self._observed)
        except Unsupported:
            return None
        expected = next(each for each in results if each.tensor is tensor)
        found = judge_region(replay, expected, self._observed[tensor], self.tolerance.allowance(expected), True).measure
        return None if found.wrong else found
