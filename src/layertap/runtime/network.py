"""A graph that is ready to load."""

from dataclasses import dataclass, field

from layertap.graph import Graph
from layertap.passes.add_debug import add_debug
from layertap.runtime.options import OptimizerOptions


@dataclass
class Network:
    #: Every layer has its `guid` and its `backend`.
    graph: Graph
    options: OptimizerOptions
    #: Each fallback, with its reason.
    warnings: list[str] = field(default_factory=list)

    def tapped(self) -> "Network":
        """The same layers on the same backends, with a debug layer after each and no other output asked for."""
        graph = self.graph.copy()
        add_debug(graph)
        return Network(graph, OptimizerOptions(model_options=self.options.model_options))
