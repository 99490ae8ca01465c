"""Judging one observed output of one layer, in one inference."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from layertap.dialects import multiplies_inside
from layertap.graph import Layer, Tensor, ancestors
from layertap.judging import excuses
from layertap.judging.blindness import passes_gross_error, passes_zeros
from layertap.judging.distance import peak
from layertap.judging.inference import Inference
from layertap.judging.measure import Measure, Tolerance, measure
from layertap.judging.region_arithmetic import judge_in_any_arithmetic
from layertap.judging.regions import RegionJudgement, judge_region
from layertap.reference import Expected, Precision
from layertap.reference.allowance import MASK, STEPS

if TYPE_CHECKING:
    from layertap.judging.arithmetics.attempt import Attempt, Candidate


@dataclass(frozen=True)
class Outcome:
    measure: Measure
    #: What it was measured against.
    expected: Expected
    allowance: Any
    #: The unobserved layers before it, and its judgement together with them, if they had a part in it.
    hidden: list[Layer]
    region: RegionJudgement | None = None
    #: What it was judged by in place of its declared type, and whether the model or the user asked for that.
    arithmetic: str | None = None
    asked_for: bool = False
    note: str | None = None
    #: The wrong taps whose exact values it read.
    read_exact: Collection[Tensor] = ()
    # Each of the rest is a sentence, if it holds.
    unchecked: str | None = None
    blind: str | None = None
    overflow: str | None = None
    too_noisy: str | None = None


@dataclass(frozen=True)
class OutputJudge:
    inference: Inference
    tolerance: Tolerance
    #: The layers that depend on no input, those that round nothing, and the tensors found wrong so far.
    constant: Collection[Layer]
    exact_layers: Collection[Layer]
    wrong: Collection[Tensor]

    def judge(self, layer: Layer, expected: Expected, is_exact: bool) -> Outcome:
        """`is_exact`: `expected` is by the reference, and no second opinion."""
        inference, tensor = self.inference, expected.tensor
        seen, allowance = inference.observed[tensor], self.tolerance.allowance(expected)
        if tensor in inference.blur:
            allowance = allowance + self._blur(expected)
        alone = measure(expected, seen, allowance)
        tame = not (alone.wrong or alone.overflowed) or inference.is_tame(layer)
        if not tame:
            alone = measure(expected, seen, allowance, finite_inputs=False)
        outcome = Outcome(alone, expected, allowance, inference.behind(layer))
        if layer.subgraphs or self._moving(outcome.hidden):
            outcome = self._as_region(layer, outcome, tame)
            if outcome.measure.wrong:
                outcome = self._on_exact_producers(layer, outcome) or self._as_fused(layer, outcome) or outcome
        elif alone.wrong:
            outcome = self._second_look(layer, outcome, tame, is_exact)
        elif not self.tolerance.applies_to(tensor):
            outcome = self._unless_blind(layer, outcome)
        return self._with_beyond_finite(layer, outcome, tame)

    def _blur(self, expected: Expected) -> Any:
        if expected.tensor not in self.inference.blur:
            return 0.0
        relative, absolute = self.inference.blur[expected.tensor]
        return relative * np.nan_to_num(np.abs(expected.value), posinf=0) + absolute

    def _moving(self, hidden: list[Layer]) -> list[Layer]:
        """Those that compute numbers from an input."""
        return [
            layer
            for layer in hidden
            if layer not in self.constant and any(tensor.is_numeric for tensor in layer.outputs)
        ]

    def _as_region(self, layer: Layer, outcome: Outcome, tame: bool) -> Outcome:
        expected, allowance, layers = outcome.expected, outcome.allowance, [*outcome.hidden, layer]
        if self.tolerance.applies_to(expected.tensor):
            seen = self.inference.observed[expected.tensor]
            region, arithmetic = judge_region(self.inference.replay(layers), expected, seen, allowance, tame), None
        else:
            if expected.tensor.quantization and not all(inner in self.exact_layers for inner in layers):
                # A move at its end hands on the rounding before it.
                allowance = np.maximum(allowance, STEPS)
            blur = self._blur(expected)
            region, arithmetic = judge_in_any_arithmetic(self.inference, layers, expected, allowance, blur, tame)
        region = replace(region, layers=[*self._moving(outcome.hidden), layer])
        asked_for = arithmetic == self.inference.habits.asked
        return replace(
            outcome,
            measure=region.measure,
            allowance=allowance,
            region=region,
            arithmetic=arithmetic,
            asked_for=asked_for,
        )

    def _second_look(self, layer: Layer, outcome: Outcome, tame: bool, is_exact: bool) -> Outcome:
        """For a layer that fails as declared, on the inputs that were tapped."""
        if excused := self._on_exact_producers(layer, outcome) or self._at_ties(layer, outcome):
            return excused
        is_printed = any(tensor in self.inference.blur for tensor in layer.operands)
        if is_printed and (blurred := self._with_its_operands(layer, outcome, tame)):
            return blurred
        candidate = None
        if is_exact and not outcome.measure.mismatch and not self.tolerance.applies_to(outcome.expected.tensor):
            candidate = self._find_arithmetic(layer, outcome, tame)
        if not (candidate and candidate.replayed):
            folded = self._with_its_operands(layer, outcome, tame) if outcome.hidden and not is_printed else None
            if excused := folded or self._as_fused(layer, outcome):
                return excused
        return self._in_arithmetic(layer, outcome, candidate, tame) if candidate else outcome

    def _with_its_operands(self, layer: Layer, outcome: Outcome, tame: bool) -> Outcome | None:
        """Folded weights and printed inputs have errors of their own, but leave it one layer."""
        expected, replay = outcome.expected, self.inference.replay([*outcome.hidden, layer])
        region = judge_region(replay, expected, self.inference.observed[expected.tensor], outcome.allowance, tame)
        if region.measure.wrong:
            return None
        blind = (
            "too little is known of its operands' digits to tell a fault from their rounding" if region.blind else None
        )
        return replace(outcome, measure=region.measure, region=replace(region, layers=[layer]), blind=blind)

    def _attempt(self, layer: Layer, expected: Expected, tame: bool) -> "Attempt":
        # A run in which every layer is right as declared never pays for importing the arithmetics.
        from layertap.judging.arithmetics.attempt import Attempt

        inference, habits = self.inference, self.inference.habits
        seen = inference.observed[expected.tensor].reshape(expected.value.shape)
        return Attempt(
            layer,
            expected,
            seen,
            inference.values,
            inference.observed,
            inference.states.get(layer, {}),
            self._blur(expected),
            tame,
            habits.asked,
            habits.declared,
            habits.evident(),
            inference.unrounded,
        )

    def _find_arithmetic(self, layer: Layer, outcome: Outcome, tame: bool) -> "Candidate | None":
        from layertap.judging.arithmetics.attempt import find_arithmetic
        from layertap.judging.arithmetics.short_floats import decided_on_short_floats

        tensor = outcome.expected.tensor
        if "complex" in tensor.dtype or not tensor.is_numeric:
            return None
        find = find_arithmetic if tensor.is_float or tensor.quantization else decided_on_short_floats
        return find(self._attempt(layer, outcome.expected, tame))

    def _in_arithmetic(self, layer: Layer, outcome: Outcome, candidate: "Candidate", tame: bool) -> Outcome:
        expected, allowance = candidate.expected, candidate.allowance + self._blur(outcome.expected)
        result = measure(expected, self.inference.observed[expected.tensor], allowance, tame)
        if not (candidate.explains or result.wrong or result.overflowed):
            # It is within that arithmetic's bound, but is not its noise.
            return outcome
        outcome = replace(outcome, measure=result, expected=expected, allowance=allowance)
        outcome = replace(outcome, arithmetic=candidate.name, asked_for=candidate.asked_for)
        if not candidate.explains:
            return outcome
        outcome = replace(outcome, blind=candidate.too_wide, too_noisy=candidate.too_noisy)
        return outcome if candidate.replayed else self._unless_blind(layer, outcome)

    def _unless_blind(self, layer: Layer, outcome: Outcome) -> Outcome:
        expected = outcome.expected
        if expected.exact.approximated or multiplies_inside(layer) or (outcome.arithmetic and expected.exact.terms):
            # These bounds don't shrink with the result.
            seen = self.inference.observed[expected.tensor]
            if passes_gross_error(expected, seen, outcome.allowance, self._data(layer)):
                return replace(outcome, blind="it is several percent off, and its allowance is too wide to say why")
        if not passes_zeros(expected, outcome.allowance, self._data(layer)):
            return outcome
        if expected.tensor.dtype in ("float16", "bfloat16") and self._is_only_rounded_at_the_end(layer, outcome):
            return outcome
        return replace(outcome, blind="its allowance is so wide for these values that zeros would pass too")

    def _data(self, layer: Layer) -> Any:
        yield from (values for tensor, values in self.inference.floats(layer).items() if not tensor.constant)

    def _is_only_rounded_at_the_end(self, layer: Layer, outcome: Outcome) -> bool:
        """A 16-bit layer that was computed in float32 passes a far tighter test."""
        expected, short = outcome.expected, outcome.expected.precision
        inside = replace(short, unit=2.0**-24, sums="own type")
        attempt = self._attempt(layer, expected, tame=True)
        if (wide := attempt.again({}, inside)) is None:
            return False
        # Its operands may have come in float32 too, and been rounded only for their taps.
        moved = attempt.again({tensor: values * (1 + short.unit) for tensor, values in self._tapped(layer).items()})
        tight = wide.allowance + 2 * short.unit * np.abs(wide.value) + (attempt.gap(moved) * 2 if moved else 0)
        return attempt.fits(wide, tight) and not passes_zeros(wide, tight, self._data(layer))

    def _tapped(self, layer: Layer) -> dict[Tensor, Any]:
        floats = self.inference.floats(layer).items()
        return {tensor: values.astype(np.float64) for tensor, values in floats if tensor in self.inference.observed}

    def _on_exact_producers(self, layer: Layer, outcome: Outcome) -> Outcome | None:
        """A tap can be wrong while the next layer read the right value. Judge it again on that."""
        read = self._doubtful_taps([tensor for inner in (*outcome.hidden, layer) for tensor in inner.operands])
        if not read:
            return None
        excuse = excuses.on_exact_values(self.inference, layer, outcome.expected.tensor, read, self.tolerance)
        # The envelope of two layers is wider than the allowance of one, so passing isn't enough: it must fit better.
        if excuse is None or excuse.error > outcome.measure.error / 2:
            return None
        note = "right on the exact value of its input, which is what it read, and not on the tapped one"
        return replace(outcome, measure=excuse, region=None, arithmetic=None, note=note, read_exact=read)

    def _doubtful_taps(self, tensors: list[Tensor]) -> list[Tensor]:
        """The wrong ones, and rows of zeros that lead back to one: an unwritten tap is right on another such."""
        observed, producers = self.inference.observed, self.inference.producers
        order = self.inference.order.__getitem__
        doubtful = [tensor for tensor in tensors if tensor in self.wrong]

        def is_written(tensor: Tensor) -> bool:
            return tensor not in observed or tensor not in producers or bool(observed[tensor].any())

        unwritten = {tensor for tensor in self.wrong if not is_written(tensor)}
        behind = ancestors(tensors, producers, is_written) if unwritten else set()
        for layer in sorted(behind, key=order):
            if not unwritten.isdisjoint((*layer.operands, *layer.outputs)):
                blank = [tensor for tensor in layer.outputs if not is_written(tensor)]
                unwritten.update(blank)
                doubtful += blank
        return list(dict.fromkeys(doubtful))

    def _at_ties(self, layer: Layer, outcome: Outcome) -> Outcome | None:
        allowance = excuses.at_ties(self.inference, layer, outcome.expected, outcome.measure, outcome.allowance)
        if allowance is None:
            return None
        result = measure(outcome.expected, self.inference.observed[outcome.expected.tensor], allowance)
        note = "right if those of its inputs that lay at a tie were rounded the other way than their tap"
        return replace(outcome, measure=result, allowance=allowance, note=note)

    def _as_fused(self, layer: Layer, outcome: Outcome) -> Outcome | None:
        if outcome.region and outcome.region.cause:
            return None
        excuse = excuses.as_fused(self.inference, layer, outcome.expected, outcome.measure, self.tolerance)
        if excuse is None:
            return None
        note = "right on the inputs of the layers before it, from which it was computed"
        return replace(outcome, measure=excuse, region=None, arithmetic=None, note=note)

    def _with_beyond_finite(self, layer: Layer, outcome: Outcome, tame: bool) -> Outcome:
        """What NaN, infinity and overflow make of the outcome."""
        result, expected = outcome.measure, outcome.expected
        passed = replace(outcome, measure=Measure(result.tensor, result.size), region=None)
        if (result.wrong or result.overflowed) and expected.precision.is_short:
            if self._clamped_a_mask(layer, expected) and not result.wrong:
                return outcome
            if name := self._overflowing_operand(layer, expected.precision):
                return replace(passed, overflow=f"its input {name!r} overflows {expected.precision.name}")
        if result.wrong and not tame and not expected.tensor.is_float:
            return replace(passed, unchecked="its inputs hold NaN or infinity, on which its result is undefined")
        if result.overflowed and tame:
            share, reach = f"{result.overflowed:,} of {result.size:,} elements", peak(expected.value)
            overflow = f"{share} overflow {expected.precision.name}: exact values reach {reach:.3g}"
            return replace(outcome, overflow=overflow)
        if result.swallowed and (outcome.region is None or self._was_given_nan([*outcome.hidden, layer])):
            share = f"{result.swallowed:,} of {result.size:,} elements"
            return replace(outcome, unchecked=f"it gives numbers for {share} that are NaN, which hides the NaN")
        if result.undefined == result.size > 0:
            unchecked = "no element has a defined result: its inputs are NaN, infinite or outside its domain"
            return replace(outcome, unchecked=unchecked)
        return outcome

    def _was_given_nan(self, layers: list[Layer]) -> bool:
        """Inside a region, NaN may also stand for what a definition leaves open."""
        return any(np.isnan(values).any() for layer in layers for values in self._tapped(layer).values())

    def _clamped_a_mask(self, layer: Layer, expected: Expected) -> bool:
        constants = (values for tensor, values in self.inference.floats(layer).items() if tensor.constant)
        has_mask = any(peak(values) >= MASK for values in constants)
        return has_mask and bool(np.isfinite(self.inference.observed[expected.tensor]).all())

    def _overflowing_operand(self, layer: Layer, precision: Precision) -> str | None:
        """An operand that is fine as float32, but too large for the precision that the layer computes in."""
        for tensor, values in self.inference.floats(layer).items():
            if tensor.dtype == "float32" and (np.isinf(precision.round(values)) & np.isfinite(values)).any():
                return tensor.name
        return None
