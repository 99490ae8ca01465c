"""`check` of some layers, or of a few at a time. Each part is cut out, and fed what the runtime gave before it."""

import contextlib
import functools
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from layertap.base.errors import InputError
from layertap.commands.check.assemble import assemble, in_order
from layertap.commands.check.bodies import with_bodies
from layertap.commands.check.job import Job
from layertap.commands.check.merging import merged
from layertap.commands.check.steps import check_live
from layertap.commands.selection import selected
from layertap.dialects import dialect
from layertap.graph import Array, Graph, Layer, Tensor, numpy_type
from layertap.judging.observation import Sample
from layertap.probing.piece_by_piece import PieceByPiece
from layertap.reference import Evaluator, Unsupported
from layertap.results.check import CheckResult

#: Each tensor is held by the runtime, by the judge, and by the exact run.
_COPIES = 3
#: A part starts with this many of the layers before it, if they fit, so that a fusion across the cut is tested too.
_OVERLAP = 3


def check_in_parts(job: Job, samples: Iterable[Sample]) -> CheckResult:
    graph, wanted, budget = dialect(job.graph).grouped(job.graph), job.options.layers, job.options.max_memory
    chosen = list(selected(graph, wanted)) if wanted else graph.operations
    results = []
    with tempfile.TemporaryDirectory(prefix="layertap-") as folder:
        pieces = PieceByPiece(graph, samples, Path(folder))
        moving = [layer for layer in chosen if layer not in pieces.constant]
        parts = [moving] if budget is None else _within(moving, _sizes(graph, next(iter(samples))), budget // _COPIES)
        for layers in parts:
            results.append(_check_part(job, pieces, pieces.piece(layers)))
            if results[-1].failure:
                break
    result = functools.reduce(lambda total, part: merged(total, part, 0), results)
    result.layers = in_order(result.layers, job.numbers[job.graph])
    result.notes = [note for note in result.notes if not note.startswith("Integer kernels")]
    left_some_out = len(chosen) < len(graph.operations)
    if left_some_out:
        result.notes.append(f"Only {len(chosen)} of {len(graph.operations)} layers were chosen.")
    if len(parts) > 1:
        result.notes.append(f"To fit --max-memory, it was checked in {len(parts)} parts.")
    if left_some_out or len(parts) > 1:
        result.notes.append("Drift and the run without taps are of each part alone, not of the whole model.")
    return result


def _check_part(job: Job, pieces: PieceByPiece, part: Graph) -> CheckResult:
    if not part.outputs:
        raise InputError("Those layers give nothing that depends on an input. Choose others with --layers.")
    plain = dialect(part).ungrouped(part)
    main = check_live(job.suspect, plain, job.numbers[job.graph], _PartSamples(job, pieces, part), job.rules)
    return assemble(job.label, job.suspect.backend, with_bodies(main, job.suspect, job.numbers, job.rules))


@dataclass(frozen=True)
class _PartSamples:
    """The runtime computes them on first use, so that a failure on the way there is the part's failure."""

    job: Job
    pieces: PieceByPiece
    part: Graph

    def __iter__(self) -> Iterator[Sample]:
        self.pieces.advance(self.part, self.job.suspect, self.job.rules.stateful)
        yield from self.pieces.inputs(self.part)


def _sizes(graph: Graph, sample: Sample) -> dict[Tensor, int]:
    """In bytes. Those that the file leaves open come from an exact run, which keeps only what is still needed."""
    sizes = {tensor: math.prod(tensor.shape) * numpy_type(tensor.dtype).itemsize for tensor in graph.producers()}
    evaluator = Evaluator()

    def step(layer: Layer, values: dict[Tensor, Array]) -> None:
        evaluator.advance([layer], values)
        sizes.update({tensor: values[tensor].nbytes for tensor in layer.outputs if tensor in values})

    if any(tensor.dynamic_axes or not tensor.rank_known for tensor in sizes):
        with contextlib.suppress(Unsupported):
            evaluator.run(graph, [sample[name] for name in graph.named_inputs()], step)
    return sizes


def _within(layers: Sequence[Layer], sizes: dict[Tensor, int], budget: int) -> list[list[Layer]]:
    """The layers in runs whose tensors each fit the budget."""

    def held(part: Iterable[Layer]) -> set[Tensor]:
        return {tensor for layer in part for tensor in (*layer.operands, *layer.outputs) if tensor in sizes}

    def size(tensors: Iterable[Tensor]) -> int:
        return sum(sizes[tensor] for tensor in tensors)

    largest = max(layers, key=lambda layer: size(held([layer])), default=None)
    if largest and size(held([largest])) > budget:
        least = math.ceil(size(held([largest])) * _COPIES / 2**20)
        raise InputError(f"Layer {largest.index} alone needs {least}M. Raise --max-memory, or use a smaller input.")
    parts: list[list[Layer]] = [[]]
    tensors: set[Tensor] = set()
    room = budget
    for layer in layers:
        new = held([layer]) - tensors
        if size(new) > room:
            overlap = parts[-1][-_OVERLAP:]
            while size(held([*overlap, layer])) > budget:
                del overlap[0]
            parts.append(overlap)
            tensors, room, new = set(), budget, held([*overlap, layer])
        parts[-1].append(layer)
        tensors |= new
        room -= size(new)
    return parts
