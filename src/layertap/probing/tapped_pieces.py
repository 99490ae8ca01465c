"""A large graph with taps, run as a row of pieces, so that the runtime never holds all its tensors.

It is cut only at taps. Where every layer has one there is nothing to fuse, so a cut changes no kernel.
"""

import math
from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from layertap.backends.catalog import entry
from layertap.base.placement import Placement, joined
from layertap.dialects import dialect, feedable, is_stateful
from layertap.graph import Array, Graph, Layer, Tensor, cut, numpy_type, with_ancestors
from layertap.graph.pages import release
from layertap.passes.add_debug import tappable
from layertap.probing.suspect import Suspect
from layertap.probing.tapped_graph import TappedGraph

#: A graph is large with this many bytes of tensors, or with this many tensors whose size its file leaves open.
LARGE_BYTES, LARGE_COUNT = 2**29, 1200
#: What a piece is meant to give. A tensor may outgrow its estimate many times, so their number is limited too.
PIECE_BYTES, PIECE_TENSORS = 2**27, 128
_SPILL_ABOVE = 2**20


class CannotFeed(Exception):
    """The runtime gave a tensor that is not what the model declares, so the next piece can't take it."""


def goes_in_pieces(suspect: Suspect, graph: Graph) -> bool:
    options = suspect.options
    rewritten = options.simplify or options.precision != "float32"
    if entry(suspect.backend).internals.piece_options is None or rewritten or options.debug_to_file:
        return False
    sizes = [_declared_bytes(tensor) for tensor in graph.producers()]
    if sum(filter(None, sizes)) < LARGE_BYTES and sizes.count(None) < LARGE_COUNT:
        return False
    # A runtime chooses an integer kernel by the layers around it.
    quantized = any(tensor.quantization for tensor in graph.producers())
    return not quantized and not any(map(is_stateful, graph.operations))


class TappedPieces:
    """The first sample settles the cuts: each piece is sized by what those before it gave. The pieces stay loaded."""

    def __init__(self, suspect: Suspect, graph: Graph, only: Collection[Layer] | None) -> None:
        """It taps every layer, or `only` these."""
        self._suspect, self._graph, self._producers = _with_piece_options(suspect), graph, graph.producers()
        chosen = set(graph.layers if only is None else only)
        # Computed in two pieces, a random layer would give two values.
        chosen.update(filter(dialect(graph).is_random, graph.operations))
        self._wanted = {tensor for tensor, layer in tappable(graph).items() if layer in chosen}
        self._wanted.update(tensor for tensor in graph.outputs if tensor.is_numeric)
        self._cut_points = self._wanted & feedable(graph)
        #: The layers that no piece has reached yet.
        self._waiting = deque(graph.operations)
        self._estimates: dict[Tensor, int] = {}
        self._pieces: list[tuple[Graph, TappedGraph]] = []

    def run(
        self, sample: Mapping[str, Array], so_far: Callable[[Mapping[Tensor, Array]], object]
    ) -> dict[Tensor, Array]:
        values = {tensor: sample[name] for name, tensor in self._graph.named_inputs().items()}
        for piece, tapped in self._pieces:
            _run_piece(piece, tapped, values)
            so_far(values)
        while outputs := self._next_outputs(values):
            # What lies between cut points, such as a layer of constants, goes into each piece that needs it.
            makers = {self._producers[tensor] for tensor in outputs}
            piece = cut(self._graph, with_ancestors(makers, self._producers, self._cut_points.__contains__), outputs)
            tapped = TappedGraph(self._suspect, piece, False, _SPILL_ABOVE)
            self._pieces.append((piece, tapped))
            _run_piece(piece, tapped, values)
            so_far(values)
        return values | {tensor: tensor.constant.read() for tensor in self._graph.outputs if tensor.constant}

    def _next_outputs(self, values: Mapping[Tensor, Array]) -> list[Tensor]:
        """As many as should fit. A tensor of open size is taken to be as large as its layer's largest input."""
        outputs: list[Tensor] = []
        sizes, total = self._estimates, 0
        while self._waiting and total < PIECE_BYTES and len(outputs) < PIECE_TENSORS:
            layer = self._waiting.popleft()
            read = [values[tensor].nbytes if tensor in values else sizes.get(tensor, 0) for tensor in layer.operands]
            for tensor in layer.outputs:
                sizes[tensor] = _declared_bytes(tensor) or max(read, default=0)
                if tensor in self._wanted:
                    outputs.append(tensor)
                    total += sizes[tensor]
        return outputs

    def placement(self) -> Placement | None:
        return joined([tapped.loaded.placement for _, tapped in self._pieces])

    def close(self) -> None:
        while self._pieces:
            self._pieces.pop()[1].close()


def _run_piece(piece: Graph, tapped: TappedGraph, values: dict[Tensor, Array]) -> None:
    inputs = piece.named_inputs()
    for tensor in inputs.values():
        if tensor not in values or not tensor.fits(values[tensor].shape):
            raise CannotFeed(tensor.name)
    values.update(tapped.run({name: values[tensor] for name, tensor in inputs.items()}))
    for tensor in inputs.values():
        release(values[tensor])


def _with_piece_options(suspect: Suspect) -> Suspect:
    given, name = suspect.options.model_options, suspect.backend
    own = {**(entry(name).internals.piece_options or {}), **given.get(name, {})}
    return replace(suspect, options=replace(suspect.options, model_options={**given, name: own}))


def _declared_bytes(tensor: Tensor) -> int | None:
    if tensor.dynamic_axes or not tensor.rank_known:
        return None
    return math.prod(tensor.shape) * numpy_type(tensor.dtype).itemsize
