"""From one sample's comparison to a result, and from two samples' results to one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from layertap.commands.diff.verdicts import Verdicts, verdicts
from layertap.commands.outline import outline
from layertap.conversion.comparison import Comparison
from layertap.conversion.index import Match
from layertap.conversion.rounding import differences
from layertap.conversion.side import Model
from layertap.conversion.walk import Pair, Walk
from layertap.dialects import channel_axis, dialect
from layertap.graph import Layer, Tensor
from layertap.judging.distance import peak
from layertap.judging.fault import output_names
from layertap.judging.maps import FAULT_CELLS, FAULT_VIEWS, cells_for, view
from layertap.results.diff import DiffLayer, DiffOutput, DiffRegion, DiffResult
from layertap.results.drawing import Block

_SEVERITY = ("unobserved", "ok", "unchecked", "fault")


def assemble(comparison: Comparison, sample: int, details: bool) -> DiffResult:
    walk, found = comparison.walk, verdicts(comparison, sample)
    source, model = walk.source.model, walk.model
    result = DiffResult(source.label, model.label, 1, findings=found.findings, quantized=walk.hands_over)
    result.doubts, result.notes = found.doubts, found.notes
    inputs = model.graph.named_inputs()
    result.paired_inputs = {name: _named(comparison.inputs[tensor]) for name, tensor in inputs.items()}
    result.outputs = [*_outputs(comparison)]
    result.layers = _converted_layers(walk, found, sample, details)
    result.source_layers = _source_layers(walk, found)
    result.regions = [*_regions(walk, found)]
    if lacking := sorted({layer.operator for side in (walk.source, walk.side) for layer in side.stood_in}):
        result.notes.append(f"The reference lacks {', '.join(lacking)}, so a runtime computed those layers.")
    result._outline, result._source_outline = _outline(model), _outline(source)
    return result


def _named(match: Match) -> str:
    return ", ".join(filter(None, [match.tensor.name, match.layout.describe()]))


def _largest_difference(walk: Walk, tensor: Tensor, match: Match) -> float | None:
    """When each model runs by itself."""
    theirs = walk.index.values(match)
    if tensor not in walk.side.values:
        return None
    own = walk.side.real(tensor)
    return float(differences(own, theirs).max(initial=0)) if own.shape == theirs.shape else np.inf


def _outputs(comparison: Comparison) -> Iterator[DiffOutput]:
    walk = comparison.walk
    names = {tensor: name for name, tensor in walk.source.model.graph.named_outputs().items()}
    for name, tensor in walk.model.graph.named_outputs().items():
        match = comparison.outputs.get(tensor) or (walk.pairs[tensor].match if tensor in walk.pairs else None)
        if match is None:
            yield DiffOutput(name, None)
            continue
        largest = _largest_difference(walk, tensor, match)
        share = largest and largest / (peak(walk.source.real(match.tensor)) or 1.0)
        yield DiffOutput(name, names.get(match.tensor, match.tensor.name), match.layout.describe(), share)


def _row(model: Model, layer: Layer) -> DiffLayer:
    options = layer.options if model.is_recorded else dialect(layer).set_options(layer)
    return DiffLayer(model.graph.index, layer.index or 0, layer.operator, layer.name, output_names([layer]), options)


def _converted_layers(walk: Walk, found: Verdicts, sample: int, details: bool) -> list[DiffLayer]:
    model, rows = walk.model, []
    blamed = {index for finding in found.findings for index in finding.layers}
    judged = {layer for pair in walk.pairs.values() for layer in pair.layers}
    # An output that depends on no input may have been compared with a constant of the source's file.
    ends = [
        each for each in model.graph.outputs if each in walk.pairs or model.producers.get(each) not in model.constant
    ]
    needed = set(model.behind(ends, lambda tensor: False))
    cells, large_views = cells_for(len(model.graph.layers)) * details, FAULT_VIEWS
    for layer in model.graph.operations:
        rows.append(row := _row(model, layer))
        pairs = [(tensor, walk.pairs[tensor]) for tensor in layer.outputs if tensor in walk.pairs]
        if pairs:
            tensor, pair = max(pairs, key=lambda each: (not each[1].agreement.agrees, each[1].agreement.error))
            is_large = not pair.agreement.agrees and (large_views := large_views - 1) >= 0
            _measure(row, walk, tensor, pair)
            if size := FAULT_CELLS if is_large else cells:
                theirs, axis = walk.index.values(pair.match), channel_axis(layer, pair.own.ndim)
                row._view = view(
                    tensor.name, "absolute", sample, theirs, pair.own, pair.agreement.could_hide, axis, size
                )
        if row.index in blamed:
            row.status = "fault"
        elif reason := found.unchecked.get(layer) or (None if pairs else walk.side.failed.get(layer)):
            row.status, row.note = "unchecked", reason
        elif layer in needed and layer not in judged:
            row.status, row.note = "unchecked", "nothing that follows from it could be compared"
        elif pairs and pair.agreement.agrees:
            row.status = "ok"
        elif layer in needed:
            row.note = "it has no twin, and was judged with the layers after it"
        else:
            row.note = "it computes no value of an output from the inputs' values"
    return rows


def _measure(row: DiffLayer, walk: Walk, tensor: Tensor, pair: Pair) -> None:
    row.twin, row.layout = pair.match.tensor.name, pair.match.layout.describe()
    row.own_error = pair.agreement.error
    row.allowance = None if walk.hands_over else pair.agreement.allowance
    row.drift = _largest_difference(walk, tensor, pair.match)


def _source_layers(walk: Walk, found: Verdicts) -> list[DiffLayer]:
    source, roots = walk.source, walk.index.roots
    blamed = {index for finding in found.findings for index in finding.source_layers}
    twins = {roots.get(pair.match.tensor): tensor for tensor, pair in reversed(walk.pairs.items())}
    rows = []
    for layer in source.model.graph.operations:
        rows.append(row := _row(source.model, layer))
        row.twin = next(
            (twins[roots[each]].name for each in layer.outputs if each in roots and roots[each] in twins), None
        )
        if row.index in blamed:
            row.status = "fault"
        elif layer in source.failed:
            row.status, row.note = "unchecked", source.failed[layer]
        elif row.twin:
            row.status = "ok"
    return rows


def _regions(walk: Walk, found: Verdicts) -> Iterator[DiffRegion]:
    blamed = {index for finding in found.findings for index in finding.layers}
    for tensor, pair in walk.pairs.items():
        numbers, measured = [layer.index or 0 for layer in pair.layers], pair.agreement
        if len(numbers) > 1 and (measured.agrees or not blamed.isdisjoint(numbers)):
            graph = walk.model.graph.index
            yield DiffRegion(
                numbers, graph, tensor.name, "ok" if measured.agrees else "fault", measured.error, measured.could_hide
            )


def _outline(model: Model) -> list[Block]:
    if not model.is_recorded:
        return outline({model.graph: model.graph.index})

    def described(tensors: list[Tensor]) -> dict[str, str]:
        return {tensor.name: tensor.describe() for tensor in tensors}

    layers = (layer for layer in model.graph.layers if layer.outputs)
    return [
        Block(0, it.index, it.operator, it.name, it.options, described(it.operands), described(it.outputs))
        for it in layers
    ]


def merged(earlier: DiffResult, later: DiffResult) -> DiffResult:
    """Each layer at its worst, and each finding once."""
    known = {index for finding in earlier.findings for index in finding.layers}
    new = [finding for finding in later.findings if known.isdisjoint(finding.layers)]
    blamed = known.union(*(finding.layers for finding in new))

    def worse(rows: tuple[DiffLayer, DiffLayer]) -> DiffLayer:
        candidates = [row for row in rows if row.status != "fault" or row.index in blamed] or rows
        return max(candidates, key=lambda row: (_SEVERITY.index(row.status), row.own_error or 0))

    regions = {region.tensor: region for region in sorted([*earlier.regions, *later.regions], key=lambda it: it.error)}
    result = replace(
        earlier,
        samples=earlier.samples + later.samples,
        findings=[*earlier.findings, *new],
        layers=[*map(worse, zip(earlier.layers, later.layers, strict=True))],
        outputs=[
            max(both, key=lambda it: it.difference or 0) for both in zip(earlier.outputs, later.outputs, strict=True)
        ],
        regions=sorted(regions.values(), key=lambda region: region.layers[-1]),
        doubts=list(dict.fromkeys([*earlier.doubts, *later.doubts])),
        notes=list(dict.fromkeys([*earlier.notes, *later.notes])),
    )
    # A recorded source may take other steps on another input, so its layers are those of the first sample.
    for index in (index for finding in new for index in finding.source_layers):
        for row in (row for row in result.source_layers if row.index == index):
            row.status = "fault"
    result._outline, result._source_outline = earlier._outline, earlier._source_outline
    return result
