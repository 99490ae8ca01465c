"""Judging a float model's dump again, as the quantized run that its values show."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from layertap.dialects.quantized import CONVERSIONS, FOLDED
from layertap.graph import Graph, Layer
from layertap.judging.judge import Judgement, Rules, judge
from layertap.judging.measure import Measure
from layertap.judging.observation import Observation

#: The inferences are all held, so only as many as fit in this many bytes are read.
_MOST_BYTES = 2**30


def as_quantized_by_a_vendor(
    plain: Judgement, read: Callable[[], Iterator[Observation]], rules: Rules
) -> Judgement | None:
    """None unless the float model is wrong nearly everywhere, on values that lie on grids. `read` gives them afresh."""
    graph = plain.graph
    rounding = [record for record in plain.records.values() if record.worst and (record.rounded or record.region)]
    if not plain.faults or 2 * len(plain.faults) < len(rounding) or _is_quantized(graph):
        return None
    from layertap.judging.vendor.grids import TELLING
    from layertap.judging.vendor.rewrite import Rewritten
    from layertap.judging.vendor.survey import Survey, lies_on_grids

    observations, size = list[Observation](), 0
    for observation in read():
        if not (observations or lies_on_grids(graph, observation)):
            return None
        observations.append(observation)
        if (size := size + sum(values.nbytes for values in observation.values.values())) > _MOST_BYTES:
            break
    survey = Survey(graph, observations)
    if not survey.shows_rounding:
        return None
    model = Rewritten(survey)
    judgement = judge(model.graph, map(model.observation, observations), rules, None)
    for record in judgement.records.values():
        # Weights that were rounded another way than ours lean every result of a channel one way.
        record.roundings.clear()
        if record.region and _is_one_kernel(record.region.layers) and not record.region.blind:
            record.region = replace(
                record.region, conclusive=True, could_hide=record.region.measure.allowance, unit=None
            )
        if record.worst and record.failed and record.worst.size < TELLING and _may_be_clipped(record.worst):
            record.worst, record.region = replace(record.worst, wrong=0), None
            record.unchecked = "its few values are too small, and can't show whether the vendor's range clips them"
        if record.worst:
            record.arithmetic = f"a vendor's {survey.bits}-bit quantization"
    faults = [fault for record in judgement.records.values() if (fault := record.fault(rules.strict))]
    return replace(judgement, faults=faults)


def _may_be_clipped(worst: Measure) -> bool:
    quantization = worst.tensor.quantization
    zero = float(quantization.zero_point[0]) if quantization else 0.0
    return not worst.mismatch and worst.exact != zero and 0 < (worst.observed - zero) / (worst.exact - zero) < 1


def _is_one_kernel(layers: list[Layer]) -> bool:
    """An NPU stores nothing between a layer, its bias and its activation, so nothing can hide there."""

    def is_bias(layer: Layer) -> bool:
        return layer.operator in ("Add", "ADD") and any(tensor.constant for tensor in layer.operands)

    return all(layer.operator in (*FOLDED, *CONVERSIONS) or is_bias(layer) for layer in layers[1:])


def _is_quantized(graph: Graph) -> bool:
    return any(tensor.quantization for tensor in graph.tensors())
