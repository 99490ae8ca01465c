"""How a probe fails: in which layers, and in what way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from layertap.dialects import constant_layers, dialect, feedable, is_stateful
from layertap.generators.like import type_of
from layertap.graph import Array, Graph, Layer, Tensor, output_layer
from layertap.judging.untouched import within_one_layer
from layertap.probing.shrinking import shrink
from layertap.probing.smallest_case import Case, cut_case, working_layers
from layertap.reference.examples import example_values
from layertap.sweeping.bench import Bench, Trial
from layertap.sweeping.features import Features, features
from layertap.sweeping.sameness import family


@dataclass(frozen=True)
class Symptom:
    #: On the smallest model that is known to show it.
    trial: Trial
    #: A finding's kind, or "crashed" or "hung".
    kind: str
    layers: Sequence[Layer]
    features: Features

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(layer.operator for layer in self.layers)

    @property
    def has_other_shape(self) -> bool:
        worst = self.trial.wrong and self.trial.wrong.record.worst
        return bool(worst and worst.mismatch)

    @property
    def severity(self) -> float:
        """Its error as a multiple of the allowance."""
        worst = self.trial.wrong.record.worst if self.trial.wrong else None
        return worst.severity if worst and worst.wrong else 0.0


def described(kind: str, case: Case, layers: Sequence[Layer]) -> Features:
    return features(kind, layers, dict(zip(case.graph.inputs, case.inputs, strict=True)), named=len(layers) > 1)


def described_like(kind: str, case: Case, model: Symptom) -> Features | None:
    """Of the layers that stand for those of the `model`. None if the case lacks one."""
    layers, chosen = working_layers(case), list[Layer]()
    for operator in model.operators:
        chosen += [layer for layer in layers if layer.operator == operator and layer not in chosen][:1]
    return described(kind, case, chosen) if len(chosen) == len(model.operators) else None


def symptom(bench: Bench, trial: Trial, kind: str, narrow: bool = False) -> Symptom | None:
    """None for a probe that doesn't fail. With `narrow`, a group of layers is cut down to those that it needs."""
    layers = working_layers(trial.case)
    if trial.status in ("crashed", "hung"):
        return Symptom(trial, trial.status, layers, described(kind, trial.case, layers))
    if trial.wrong is None:
        return None
    if len(layers) > 1 and not any(map(is_stateful, layers)):
        return _in_chain(bench, trial, kind, narrow)
    found = "kernel" if trial.wrong.fault.kind == "region" else trial.wrong.fault.kind
    return Symptom(trial, found, layers, described(kind, trial.case, layers))


def _in_chain(bench: Bench, trial: Trial, kind: str, narrow: bool) -> Symptom | None:
    """With every layer tapped, either one of them is wrong, or they are wrong only together."""
    case = trial.case
    graph = dialect(case.graph).grouped(case.graph)
    inner = feedable(graph).difference(graph.inputs, graph.outputs)
    taps = [tensor for layer in graph.operations for tensor in layer.outputs if tensor in inner]
    exposed = case.graph.copy()
    exposed.layers += map(output_layer, taps)
    tapped = bench.alone(Case(exposed, case.inputs)) if taps else None
    # A runtime may fuse layers in spite of their taps. The last one then looks wrong, but is right by itself.
    is_right_alone = False
    if tapped and tapped.wrong and len(tapped.wrong.fault.layers) == 1:
        wrong = tapped.wrong
        single = bench.alone(cut_case(wrong.judgement.graph, list(wrong.fault.layers), wrong.observed))
        if single.wrong and len(own := working_layers(single.case)) == 1:
            own_kind = kind if family(type_of(own[0])) == family(kind) else type_of(own[0])
            return Symptom(
                single, single.wrong.fault.kind.replace("region", "kernel"), own, described(own_kind, single.case, own)
            )
        is_right_alone = single.status == "right"
    if tapped and tapped.wrong and not is_right_alone:
        return Symptom(tapped, "kernel", blamed := tapped.wrong.fault.layers, described(kind, tapped.case, blamed))
    if (
        tapped
        and tapped.observed
        and trial.wrong
        and within_one_layer(graph, tapped.allowances, tapped.observed, trial.wrong.observed)
    ):
        # Nothing changes without taps. A layer took one of several right answers, which only its tap shows.
        return None
    if tapped and not tapped.observed and not tapped.wrong and _is_partly_in_float16(bench, trial.case):
        return None
    if narrow and taps:
        trial = _narrowed(bench, trial)
    layers = working_layers(trial.case)
    # Where the runtime doesn't take the taps, one of the layers may be wrong by itself.
    together = "fusion" if is_right_alone or (tapped and tapped.observed) else "region"
    return Symptom(
        trial, together if taps and len(layers) > 1 else "kernel", layers, described(kind, trial.case, layers)
    )


def _is_partly_in_float16(bench: Bench, case: Case) -> bool:
    """Whether that type's rounding explains the chain's error, and one of its layers shows the type when run alone."""
    in_float16 = replace(bench, rules=replace(bench.rules, precision="float16"))
    if in_float16.alone(case).status == "wrong":
        return False
    graph, values = _with_values(case)
    folded = constant_layers(graph)
    singles = (bench.alone(cut_case(graph, [layer], values)) for layer in graph.operations if layer not in folded)
    return any("float16" in name for single in singles for name in single.arithmetics)


def _with_values(case: Case) -> tuple[Graph, Mapping[Tensor, Array]]:
    graph = dialect(case.graph).grouped(case.graph)
    return graph, example_values(graph, inputs=dict(zip(graph.inputs, case.inputs, strict=True)))


def _narrowed(bench: Bench, trial: Trial) -> Trial:
    graph, values = _with_values(trial.case)
    folded, smallest = constant_layers(graph), trial

    def shows(layers: list[Layer]) -> bool:
        nonlocal smallest
        case = cut_case(graph, layers, values)
        if not (case.graph.outputs and (again := bench.alone(case)).wrong):
            return False
        smallest = again
        return True

    shrink([layer for layer in graph.operations if layer not in folded], [], shows)
    return smallest
