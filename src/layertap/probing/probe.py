"""Running a graph on the backend under test, and seeing inside it."""

from collections.abc import Callable, Collection, Mapping
from typing import Self

from layertap.base.errors import RuntimeFailure
from layertap.base.placement import Placement
from layertap.graph import Array, Graph, Layer, Tensor
from layertap.probing.suspect import Suspect
from layertap.probing.tapped_graph import TappedGraph
from layertap.probing.tapped_pieces import CannotFeed, TappedPieces, goes_in_pieces

__all__ = ["Probe", "Suspect"]

#: Results of more bytes than this come through a file.
SPILL_ABOVE = 2**27


class Probe:
    """A graph, loaded with taps on all layers, on some, or on none.

    A large graph with taps on all is loaded piece by piece, during its first run. Read the attributes after that.
    """

    def __init__(self, suspect: Suspect, graph: Graph, taps: bool | Collection[Layer], may_cut: bool = False) -> None:
        """With `may_cut`, one with taps on some goes in pieces too. The runtime may then choose other kernels."""
        self._suspect, self._graph, self._taps = suspect, graph, taps
        self.integer_kernels: int | None = None
        self.precision: str | None = None
        #: The layers that the backend can't read, and that the reference ran for it.
        self.stand_ins: set[Layer] = set()
        self.placement: Placement | None = None
        self._tapped: TappedGraph | TappedPieces
        if taps and (taps is True or may_cut) and goes_in_pieces(suspect, graph):
            self._tapped = TappedPieces(suspect, graph, None if taps is True else taps)
        else:
            self._tapped = self._load_whole()

    def _load_whole(self) -> TappedGraph:
        whole = TappedGraph(self._suspect, self._graph, self._taps, SPILL_ABOVE)
        self.integer_kernels, self.precision = whole.loaded.integer_kernels, whole.loaded.precision
        self.stand_ins, self.placement = whole.stand_ins, whole.loaded.placement
        return whole

    def run(
        self,
        sample: Mapping[str, Array],
        fresh: bool = True,
        so_far: Callable[[Mapping[Tensor, Array]], object] = lambda values: None,
    ) -> dict[Tensor, Array]:
        """The inputs, the taps and the outputs of one inference. `fresh` forgets earlier ones first.

        `so_far` gets the tensors after each piece, if it goes in pieces.
        Large results are read-only views of a mapped file: `graph.pages.release` those that have been read.
        """
        if isinstance(self._tapped, TappedPieces):
            try:
                values = self._tapped.run(sample, so_far)
                self.placement = self._tapped.placement()
                return values
            except (CannotFeed, RuntimeFailure) as failure:
                if isinstance(failure, RuntimeFailure) and failure.kind == "hung":
                    raise
            # The cut may be to blame. Only a failure of the whole model is the runtime's.
            self._tapped.close()
            self._tapped = self._load_whole()
        return self._tapped.run(sample, fresh)

    @property
    def seconds(self) -> float:
        """What the runtime took for the last inference. Ask a probe that has no taps."""
        assert isinstance(self._tapped, TappedGraph)
        return self._tapped.loaded.seconds

    def unfused(self) -> set[Layer] | None:
        """The layers whose outputs all outlive the runtime's optimizer, so that tapping them leaves its kernels alone.

        None if the runtime can't tell. Ask a probe that has no taps, while it is open.
        """
        names = self._tapped.loaded.surviving() if isinstance(self._tapped, TappedGraph) else None
        if names is None:
            return None
        return {
            layer
            for layer in self._graph.operations
            if all(tensor.name in names for tensor in layer.outputs if tensor.dtype != "omitted")
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._tapped.close()
