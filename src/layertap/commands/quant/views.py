"""Each layer's output beside the float layer's, on the sample where it lost most."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from layertap.commands.quant.bench import Bench
from layertap.dialects import channel_axis
from layertap.graph import Array
from layertap.judging.maps import FAULT_CELLS, FAULT_VIEWS, cells_for, view
from layertap.results.quant import LayerLoss


def add_views(
    bench: Bench, rows: Sequence[LayerLoss], given: Callable[[int], Mapping[str, Array]], every: bool
) -> None:
    faulty = [row for row in rows if row.status == "fault"][:FAULT_VIEWS]
    by_sample, producers = defaultdict(list), bench.pair.graph.producers()
    for point, row in zip(bench.pair.points, rows, strict=True):
        if row.worst_sample is not None and (every or row in faulty):
            layer = point.unit.layer if point.unit else producers[point.tensor]
            by_sample[row.worst_sample].append((point.tensor, layer, row))

    def add(sample: int) -> None:
        stored, own, _ = bench.run(given(sample))
        for tensor, layer, row in by_sample[sample]:
            axis = channel_axis(layer.copy(format=bench.pair.graph.format), own[tensor].ndim)
            cells = FAULT_CELLS if row in faulty else cells_for(len(rows))
            row._view = view(
                tensor.name, "absolute", sample, own[tensor], tensor.real(stored[tensor]), None, axis, cells
            )

    for sample in by_sample:
        add(sample)
