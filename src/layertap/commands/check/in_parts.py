"""`check` of some layers, or of a few at a time. Each part is cut out, and fed what the runtime gave before it."""

import contextlib
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from layertap.base.errors import InputError
from layertap.commands.check.inspection import Inspection
from layertap.commands.check.merging import merge
from layertap.commands.selection import selected
from layertap.dialects import dialect
from layertap.graph import Array, Graph, Layer, Tensor, numpy_type
from layertap.probing.fusion import Sample
from layertap.probing.piece_by_piece import Frontier
from layertap.reference import Evaluator, Unsupported
from layertap.results.check import CheckResult

#: Each tensor is held by the runtime, by the judge, and by the exact run.
_COPIES = 3
#: A part starts with this many of the layers before it, if they fit, so that a fusion across the cut is tested too.
_OVERLAP = 3


def check_in_parts(
    inspection: Inspection,
    graph: Graph,
    samples: Iterable[Sample],
    wanted: str | Sequence[str | int] | None,
    budget: int | None,
) -> None:
    total, number, graph = inspection.result, inspection.numbers[graph], dialect(graph).grouped(graph)
    chosen = [*selected(graph, wanted)] if wanted else graph.operations
    with tempfile.TemporaryDirectory(prefix="layertap-") as folder:
        frontier = Frontier(graph, samples, Path(folder))
        moving = [layer for layer in chosen if layer not in frontier.constant]
        parts = [moving] if budget is None else _within(moving, _sizes(graph, next(iter(samples))), budget // _COPIES)
        for part in map(frontier.piece, parts):
            if not part.outputs:
                raise InputError("Those layers give nothing that depends on an input. Choose others with --layers.")
            result, plain = CheckResult(total.model, total.backend), dialect(part).ungrouped(part)
            result._outline = total._outline
            own = replace(inspection, result=result, numbers=inspection.numbers | {plain: number}, evidence=[])
            own.run(plain, _fed(frontier, part, inspection))
            total.samples, result.notes = 0, [each for each in result.notes if not each.startswith("Integer kernels")]
            merge(total, result)
            if result.failure:
                break
    if wanted:
        total.notes.append(f"Only {len(chosen)} of {len(graph.operations)} layers were chosen.")
    if len(parts) > 1:
        total.notes.append(f"To fit --max-memory, it was checked in {len(parts)} parts.")
    if wanted or len(parts) > 1:
        total.notes.append("Drift and the run without taps are of each part alone, not of the whole model.")


def _fed(frontier: Frontier, part: Graph, inspection: Inspection) -> Iterator[Sample]:
    """A runtime that fails on the way there is the part's failure."""
    frontier.advance(part, inspection.subject, inspection.stateful)
    yield from frontier.inputs(part)


def _sizes(graph: Graph, sample: Sample) -> dict[Tensor, int]:
    """In bytes. Those that the file leaves open come from an exact run, which keeps only what is still needed."""
    sizes = {each: math.prod(each.shape) * numpy_type(each.dtype).itemsize for each in graph.producers()}
    evaluator = Evaluator()

    def step(layer: Layer, values: dict[Tensor, Array]) -> None:
        evaluator.advance([layer], values)
        sizes.update({each: values[each].nbytes for each in layer.outputs if each in values})

    if any(each.dynamic_axes or not each.rank_known for each in sizes):
        with contextlib.suppress(Unsupported):
            evaluator.run(graph, [sample[name] for name in graph.named_inputs()], step)
    return sizes


def _within(layers: Sequence[Layer], sizes: dict[Tensor, int], budget: int) -> list[list[Layer]]:
    def held(part: Iterable[Layer]) -> dict[Tensor, int]:
        return {
            each: sizes.get(each, 0) for layer in part for each in (*layer.operands, *layer.outputs) if each in sizes
        }

    needs = {layer: sum(held([layer]).values()) for layer in layers}
    if layers and needs[largest := max(layers, key=needs.__getitem__)] > budget:
        least = math.ceil(needs[largest] * _COPIES / 2**20)
        raise InputError(f"Layer {largest.index} alone needs {least}M. Raise --max-memory, or use a smaller input.")
    parts: list[list[Layer]] = [[]]
    tensors: dict[Tensor, int] = {}
    room = budget
    for layer in layers:
        new = {each: size for each, size in held([layer]).items() if each not in tensors}
        if sum(new.values()) > room:
            starts = (parts[-1][len(parts[-1]) - count :] for count in range(min(_OVERLAP, len(parts[-1])), -1, -1))
            parts.append(next(each for each in starts if sum(held([*each, layer]).values()) <= budget))
            tensors, room, new = {}, budget, held([*parts[-1], layer])
        parts[-1].append(layer)
        tensors |= new
        room -= sum(new.values())
    return parts
