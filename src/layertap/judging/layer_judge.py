"""Judging each layer on the inputs that the runtime itself gave it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from layertap.dialects import constant_layers, dialect, is_stateful
from layertap.graph import Array, Graph, Layer, Tensor
from layertap.graph.pages import release
from layertap.judging import excuses
from layertap.judging.evidence import Evidence
from layertap.judging.inference import Habits, Inference
from layertap.judging.layer_record import LayerRecord
from layertap.judging.maps import layer_view
from layertap.judging.measure import Tolerance
from layertap.judging.observation import Blur, Values
from layertap.judging.outputs import Outcome, OutputJudge
from layertap.judging.replay import Replay
from layertap.judging.rounding_bias import FURTHEST, Roundings
from layertap.judging.short_types import SHORT_TYPES
from layertap.reference import FLOAT32, Evaluator, Expected, Unknown, Unsupported
from layertap.reference.folding import Folded, large_folds
from layertap.results.check import MISPRINTED, MISPRINTED_INPUT

#: For layers that the reference lacks: who else ran them on these values, and what they gave.
SecondOpinion = Callable[[list[Layer], Values], tuple[str, list[Expected]]]


class LayerJudge:
    """Takes samples one at a time, and keeps a record for each layer. Any subset of the tensors may be observed."""

    def __init__(
        self,
        graph: Graph,
        tolerance: Tolerance,
        habits: Habits,
        second_opinion: SecondOpinion | None = None,
        only: Collection[Layer] | None = None,
        cells: int = 0,
    ) -> None:
        """`cells` is the size of each layer's maps, if they are wanted."""
        self.habits = habits
        self.records = {layer: LayerRecord(layer) for layer in graph.operations if only is None or layer in only}
        #: For the latest sample, what each graph output should be, and its allowance.
        self.output_allowances: dict[Tensor, tuple[Expected, Any]] = {}
        self._tolerance, self._second_opinion, self._cells = tolerance, second_opinion, cells
        self._producers, self._consumers, self._outputs = graph.producers(), graph.consumers(), set(graph.outputs)
        self._order = {layer: position for position, layer in enumerate(graph.operations)}
        self._constant = constant_layers(graph)
        self._folds = large_folds(graph, self._constant)
        self._exact_layers: set[Layer] = set()
        self._evaluator = Evaluator()
        self._sample = -1
        self._earlier: Values = {}

    def reset(self) -> None:
        self._evaluator.state.clear()

    def add(
        self,
        observed: Values,
        blur: Blur | None = None,
        progress: Callable[[int], object] | None = None,
        unverified: Mapping[Tensor, bool] | None = None,
    ) -> None:
        """Judge one inference. `observed` holds its inputs too. `progress` gets the number of layers done."""
        self._sample += 1
        self.output_allowances = {}
        in_order = {tensor: observed[tensor] for tensor in self._producers if tensor in observed} | {**observed}
        values = Folded(self._folds, observed)
        inference = Inference(self._producers, self._order, self.habits, in_order, blur or {}, values)
        # Only the layers that read a wrong tensor tell whether it is wrong, or just its tap.
        wrong: dict[Tensor, Outcome] = {}
        read_exact: dict[Tensor, set[Layer]] = {}
        known_then: dict[Tensor, frozenset[str]] = {}
        outputs = OutputJudge(inference, self._tolerance, self._constant, self._exact_layers, wrong)
        for done, (layer, record) in enumerate(self.records.items()):
            for outcome in self._judge(layer, record, outputs):
                if outcome.measure.wrong and unverified:
                    outcome = self._unless_misprinted(layer, outcome, outputs, unverified)
                for tensor in outcome.read_exact:
                    read_exact.setdefault(tensor, set()).add(layer)
                if outcome.measure.wrong:
                    wrong[outcome.expected.tensor] = outcome
                    known_then[outcome.expected.tensor] = self.habits.evident()
                else:
                    self._keep(layer, outcome, inference)
            if progress:
                progress(done + 1)
        for tensor, outcome in wrong.items():
            layer = self._producers[tensor]
            if tensor in read_exact and self._only_its_tap_is_wrong(tensor, read_exact, inference):
                self.records[layer].miss_its_tap()
                continue
            if known_then[tensor] != self.habits.evident():
                outcome = self._with_hindsight(layer, outcome, outputs)
            if outcome.measure.wrong:
                outcome.measure.evidence = self._evidence_of_fault(layer, outcome, inference)
            self._keep(layer, outcome, inference)
        self._earlier = in_order

    def _judge(self, layer: Layer, record: LayerRecord, outputs: OutputJudge) -> list[Outcome]:
        inference = outputs.inference
        if layer.outputs and layer.outputs[0] in self._folds and layer.outputs[0] not in inference.observed:
            record.covered, record.judged_by = True, "reference"
            return []
        if is_stateful(layer):
            inference.states[layer] = dict(self._evaluator.state)
        try:
            if dialect(layer).is_random(layer):
                self._judge_draws(layer, record, inference)
                return []
            results = self._expect(layer, record, inference)
        except Unsupported as error:
            record.unchecked = record.unchecked or str(error)
            return []
        record.rounded = any(result.is_rounded for result in results)
        if not any(result.is_rounded or (result.tensor.quantization and result.exact.steps) for result in results):
            self._exact_layers.add(layer)
        # With nothing to look at, these show only in what later layers give.
        record.covered |= layer in self._constant or not any(tensor.is_numeric for tensor in layer.outputs)
        outcomes = []
        for expected in results:
            if expected.tensor in inference.observed:
                outcome = outputs.judge(layer, expected, is_exact=record.judged_by == "reference")
                outcomes.append(self._unless_by_second_opinion(layer, outcome))
                release(inference.observed[expected.tensor])
            else:
                inference.values[expected.tensor] = expected.as_far_as_defined
        self._carry_state(layer, outcomes, inference)
        return outcomes

    def _expect(self, layer: Layer, record: LayerRecord, inference: Inference) -> list[Expected]:
        try:
            results = self._evaluator.expect(layer, inference.values, inference.observed)
        except Unknown as error:
            if self._second_opinion is None:
                raise
            try:
                record.judged_by, results = self._second_opinion([*inference.behind(layer), layer], inference.observed)
            except Unsupported as refusal:
                raise Unsupported(f"{error}, and {refusal}") from refusal
            return results
        record.judged_by = "reference"
        record.add_visits(results[0].visits if results else ())
        return results

    def _judge_draws(self, layer: Layer, record: LayerRecord, inference: Inference) -> None:
        from layertap.judging.randomness import ENOUGH_DRAWS, measure_draws
        from layertap.reference.distributions import distribution

        tensor = layer.outputs[0]
        if tensor not in inference.observed:
            raise Unsupported("it is random, and what it drew was not observed")
        source = distribution(layer, inference.values)
        result = measure_draws(tensor, source, inference.observed[tensor])
        record.judged_by, record.note = "reference", f"random, and judged by its distribution: {source.name}"
        record.exercised |= result.size >= ENOUGH_DRAWS
        record.add(result, self._sample)

    def _unless_by_second_opinion(self, layer: Layer, outcome: Outcome) -> Outcome:
        """Another runtime may itself be the wrong one."""
        result = outcome.measure
        members = (self.records[member] for member in (*outcome.hidden, layer) if member in self.records)
        other = next((record.judged_by for record in members if record.judged_by not in (None, "reference")), None)
        if not (result.wrong and other):
            return outcome
        where = result.mismatch or f"in {result.wrong:,} of {result.size:,} elements"
        unchecked = f"the reference lacks an operator here, and a second opinion from {other} disagrees ({where})"
        return replace(outcome, measure=replace(result, wrong=0), region=None, unchecked=unchecked)

    def _unless_misprinted(
        self, layer: Layer, outcome: Outcome, outputs: OutputJudge, unverified: Mapping[Tensor, bool]
    ) -> Outcome:
        """A value that the log got wrong is mended, for this layer and for the later ones."""
        from layertap.judging import misprints

        inference, tensor = outputs.inference, outcome.expected.tensor
        readers = [reader for reader in self._consumers[tensor] if reader.is_operation and not is_stateful(reader)]
        found = misprints.in_output(inference, outcome, readers, unverified[tensor]) if tensor in unverified else None
        if found and found[0] == "misprint":
            return self._mended(layer, outcome, outputs, tensor, found[1], MISPRINTED)
        for source in (
            each for each in layer.operands if each in unverified and not self._producers[each].is_operation
        ):
            if (mended := misprints.in_input(inference, layer, outcome, source)) is not None:
                return self._mended(layer, outcome, outputs, source, mended, MISPRINTED_INPUT)
        if found:
            unchecked = "one value is wrong, and nothing shows whether the log or the layer got it wrong"
            return replace(self._mended(layer, outcome, outputs, tensor, found[1], None), unchecked=unchecked)
        return outcome

    def _mended(
        self, layer: Layer, outcome: Outcome, outputs: OutputJudge, tensor: Tensor, values: Array, note: str | None
    ) -> Outcome:
        observed: Any = outputs.inference.observed
        observed[tensor] = outputs.inference.values[tensor] = values
        return replace(self._with_hindsight(layer, outcome, outputs), note=note)

    def _carry_state(self, layer: Layer, outcomes: list[Outcome], inference: Inference) -> None:
        """A state carries its own error along, which must be that of the precision that the layer was computed in."""
        short = [outcome.expected.precision for outcome in outcomes if outcome.arithmetic in SHORT_TYPES]
        if short and layer in inference.states and not layer.subgraphs:
            evaluator = Evaluator(dict(inference.states[layer]), short[0])
            evaluator.expect(layer, inference.values, inference.observed)
            self._evaluator.state = evaluator.state

    def _only_its_tap_is_wrong(
        self, tensor: Tensor, read_exact: dict[Tensor, set[Layer]], inference: Inference
    ) -> bool:
        """Whether every layer that reads the tensor is right on its exact value."""
        if tensor in self._outputs:
            return False
        for reader in set(self._consumers[tensor]) - read_exact[tensor]:
            # An output that later layers were right to ignore tells nothing.
            for output in (each for each in reader.outputs if each in inference.observed and each not in read_exact):
                if not excuses.on_exact_values(inference, reader, output, [tensor], self._tolerance):
                    return False
        return True

    def _with_hindsight(self, layer: Layer, outcome: Outcome, outputs: OutputJudge) -> Outcome:
        """Later layers may have shown an arithmetic for which this one alone gave too little evidence."""
        inference, tensor = outputs.inference, outcome.expected.tensor
        results = inference.replay([layer]).evaluator(layer).expect(layer, inference.values, inference.observed)
        return outputs.judge(layer, next(result for result in results if result.tensor is tensor), is_exact=True)

    def _evidence_of_fault(self, layer: Layer, outcome: Outcome, inference: Inference) -> Evidence:
        if outcome.region:
            return self._evidence(layer, outcome, inference, outcome.region.could_hide)
        is_own = outcome.allowance is outcome.expected.allowance and outcome.arithmetic is None
        return self._evidence(layer, outcome, inference, None if is_own else outcome.allowance)

    def _evidence(self, layer: Layer, outcome: Outcome, inference: Inference, allowance: Any) -> Evidence:
        tensor = outcome.expected.tensor
        precision = outcome.expected.precision if tensor.dtype == "float32" else FLOAT32
        replay = Replay([*outcome.hidden, layer], inference.observed, inference.states, precision)
        return Evidence(replay, tensor, inference.observed, self._earlier.get(tensor), self._sample, allowance)

    def _keep(self, layer: Layer, outcome: Outcome, inference: Inference) -> None:
        record, expected, region = self.records[layer], outcome.expected, outcome.region
        tensor, result = expected.tensor, outcome.measure
        seen = inference.observed[tensor]
        if tensor in self._outputs:
            self.output_allowances[tensor] = expected, outcome.allowance
        for inner in outcome.hidden:
            if inner in self.records:
                self.records[inner].covered = True
        if outcome.arithmetic and not result.wrong:
            self.habits.shown.add(outcome.arithmetic)
            if outcome.arithmetic not in SHORT_TYPES and not region:
                self.habits.leeway[layer] = max(result.error, self.habits.leeway.get(layer, 0.0))
        record.add_outcome(outcome, self._sample)
        record.watch(tensor, seen)
        if self._rounds_once(outcome, record):
            if expected.exact.terms:
                self.habits.loose_sums[layer] = result.error > FURTHEST
            roundings = record.roundings.setdefault(tensor, Roundings(tensor))
            if roundings.add(expected, seen) and not record.leaning:
                record.leaning = self._evidence(layer, outcome, inference, None)
        if self._cells and record.worst is result:
            shown = region.could_hide if region and len(region.layers) > 1 else outcome.allowance
            record.view = layer_view(layer, expected, seen, shown, self._sample, self._cells)

    def _rounds_once(self, outcome: Outcome, record: LayerRecord) -> bool:
        """Whether the rule on biased rounding applies: to 8-bit results that pass with the plain allowance."""
        exact, tensor = outcome.expected.exact, outcome.expected.tensor
        if not tensor.quantization or tensor.dtype not in ("int8", "uint8") or record.judged_by != "reference":
            return False
        if outcome.measure.wrong or outcome.region or outcome.arithmetic or outcome.note or outcome.unchecked:
            return False
        return exact.extra is None and exact.steps > 0 and self._tolerance.steps is None
