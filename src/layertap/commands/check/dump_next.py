"""Which tensors a device should dump next, to narrow a finding down or to settle what could hide."""

from layertap.dialects import dialect
from layertap.graph import Tensor
from layertap.judging.judge import Judgement
from layertap.judging.regions import RegionJudgement

_SHORT = 4


def dump_next(judgement: Judgement) -> list[str]:
    records = judgement.records.values()
    regions = [record.region for record in records if record.region]
    wrong = [region for region in regions if region.measure.wrong]
    doubtful = [region for region in regions if not region.conclusive]
    wanted = [tensor for region in wrong or doubtful for tensor in _inside(region)]
    outputs = set(judgement.graph.outputs)
    for record in records:
        if not record.worst:
            wanted += [tensor for tensor in record.layer.outputs if tensor in outputs]
    return list(dict.fromkeys(tensor.name for tensor in wanted))


def _inside(region: RegionJudgement) -> list[Tensor]:
    """All that a short region hides, or the quarters of a long one."""
    hidden = [tensor for layer in region.layers[:-1] for tensor in layer.outputs if dialect(layer).can_tap(tensor)]
    return hidden if len(hidden) <= _SHORT else [hidden[len(hidden) * quarter // 4] for quarter in (1, 2, 3)]
