"""From figures to findings: first by each layer's own loss, and then by the harm to the outputs."""

from collections.abc import Callable, Sequence

from layertap.commands.quant import own_loss
from layertap.commands.quant.bench import Bench
from layertap.commands.quant.blame import Blame, blame
from layertap.inputs import Samples
from layertap.quantization.study import Study
from layertap.results.quant import LOW_DB, QuantResult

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
    elif any(bench.ends) and (own or real_db < LOW_DB or is_float16):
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
