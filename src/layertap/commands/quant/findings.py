"""From figures to findings: first by each layer's own loss, and then by the harm to the outputs."""

from collections.abc import Callable, Sequence

from layertap.commands.quant import own_loss
from layertap.commands.quant.bench import Bench
from layertap.commands.quant.blame import Blame, blame
from layertap.dialects.quantized import FIXED_RANGE
from layertap.inputs import Samples
from layertap.quantization.pairing.pair import Pair
from layertap.quantization.study import Study
from layertap.results.quant import LOW_DB, RUINED_DB, QuantResult

#: The worst samples of this many layers join those that causes are measured on.
_WORST_LAYERS = 4


def add_findings(
    result: QuantResult,
    bench: Bench,
    study: Callable[[list[int]], Study],
    data: Samples,
    spread: Sequence[int],
    real_db: float,
    random: bool,
) -> None:
    """`spread` are samples from all over the data, and `real_db` is the SQNR of the worst output or slice."""
    pair, low = bench.pair, own_loss.suspects(bench.pair, result.layers)
    worst = sorted(low.values(), key=lambda row: row.own_sqnr_db or 0)[:_WORST_LAYERS]
    numbers = sorted({*spread, *(row.worst_sample for row in worst if row.worst_sample is not None)})
    own = own_loss.find(bench, low, map(data.given, numbers), random)
    found = Blame([each.finding for each in own], {}, [])
    is_float16 = any(point.tensor.dtype == "float16" for point in pair.points)
    if any(each.kind == "input" for each in found.findings):
        # On data that it wasn't made for, no range of the model means anything.
        found.findings = [each for each in found.findings if each.kind in ("input", "weights", "bias")]
    elif any(bench.ends) and (own or is_float16 or _is_unexplained(pair, result, real_db)):
        found = blame(study(numbers), own, result.layers, real_db, random)
    result.findings = found.findings
    result.notes += found.notes
    blamed = {name for finding in found.findings for name in finding.tensors}
    doubtful = {each.tensor.name for each in own} | {row.tensors[0] for row in low.values() if row.status != "ok"}
    for row in result.layers:
        name = row.tensors[0]
        if name in blamed:
            row.status, row.note = "fault", None
        elif name in found.acquitted and name in doubtful:
            row.status, row.note = "ok", found.acquitted[name]
        elif name in doubtful and blamed:
            row.status, row.note = "unchecked", "another layer's fault may cause its loss; mend that first"
    if any(output.ruined for output in result.outputs) and not blamed:
        way_out = "Give real data with -i." if random else "Try --sensitivity, and `layertap check` for the runtime."
        result.notes.append(f"An output is ruined, and no range, weight or bias is to blame. {way_out}")


def _is_unexplained(pair: Pair, result: QuantResult, real_db: float) -> bool:
    """Whether the outputs are poor, and not just by the steps of a final softmax, which are as they must be."""
    if not RUINED_DB <= real_db < LOW_DB:
        return real_db < LOW_DB
    rows = zip(pair.points, result.layers, strict=True)
    unit, row = [(point.unit, row) for point, row in rows if point.unit and not point.unit.converts][-1]
    is_final_softmax = unit.operator in FIXED_RANGE and len(result.outputs) == 1
    # Within 3 dB, it makes half of the noise.
    return not (is_final_softmax and row.own_sqnr_db is not None and row.own_sqnr_db < real_db + 3)
