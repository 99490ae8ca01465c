"""Judging a float model's dump again, as the quantized run that its values show."""

from collections.abc import Callable, Iterator

from layertap.judging.judge import Judgement, Rules
from layertap.judging.observation import Observation

#: The inferences are all held, so only as many as fit in this many bytes are read.
MOST_BYTES = 2**30


def as_quantized_by_a_vendor(
    plain: Judgement, read: Callable[[], Iterator[Observation]], rules: Rules
) -> Judgement | None:
    """None unless the float model is wrong nearly everywhere, on values that lie on grids. `read` gives them afresh.

    Of a large dump, the judgement covers the first samples only.
    """
    graph = plain.graph
    rounding = [record for record in plain.records.values() if record.worst and (record.rounded or record.region)]
    is_quantized = any(tensor.quantization for tensor in graph.tensors())
    if not plain.faults or 2 * len(plain.faults) < len(rounding) or is_quantized:
        return None
    from layertap.judging.vendor.survey import Survey, lies_on_grids
    from layertap.judging.vendor.verdict import judge_as_surveyed

    observations, size = list[Observation](), 0
    for observation in read():
        if not (observations or lies_on_grids(graph, observation)):
            return None
        observations.append(observation)
        size += sum(values.nbytes for values in observation.values.values())
        if size > MOST_BYTES:
            break
    survey = Survey(graph, observations)
    return judge_as_surveyed(survey, observations, rules) if survey.shows_rounding else None
