"""Running a model piece by piece, with the tensors between the pieces kept on disk for each sample."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np

from layertap.base.files import writing
from layertap.dialects import constant_layers, feedable, uses_resources
from layertap.graph import Graph, Layer, Tensor, cut, with_ancestors
from layertap.judging.observation import Sample
from layertap.probing.probe import Probe, Suspect


class PieceByPiece:
    def __init__(self, graph: Graph, samples: Iterable[Sample], folder: Path) -> None:
        """`graph` is grouped."""
        self._graph, self._samples, self._folder = graph, samples, folder
        self._producers, self._users, self.constant = graph.producers(), graph.consumers(), constant_layers(graph)
        self._feedable = feedable(graph)
        self._order = {layer: position for position, layer in enumerate(graph.layers)}
        self._numbers = {tensor: number for number, tensor in enumerate(self._producers)}
        self._resources = [*filter(uses_resources, graph.operations)]
        self._inputs, self._saved = graph.named_inputs(), set[Tensor]()

    def piece(
        self, layers: Collection[Layer], given: Collection[Tensor] | None = None, also: Collection[Tensor] = ()
    ) -> Graph:
        """The layers with all that they need, back to the `given` tensors or to any that can be fed.

        Its outputs are what other layers read, and those in `also`.
        """
        stop = (self._feedable if given is None else given).__contains__
        members = with_ancestors(layers, self._producers, stop)
        if any(map(uses_resources, members)):
            # Variables live in one interpreter.
            members = with_ancestors([*members, *self._resources], self._producers, stop)
        ends = []
        for layer in sorted(members, key=self._order.__getitem__):
            for tensor in layer.outputs:
                read_only_inside = self._users[tensor] and members.issuperset(self._users[tensor])
                if tensor in self._feedable and (tensor in also or not read_only_inside):
                    ends.append(tensor)
        return cut(self._graph, members, ends)

    def advance(self, part: Graph, suspect: Suspect, stateful: bool) -> None:
        """Have the runtime compute the part's inputs. Parts come in the order that they run."""
        computed = (tensor for tensor in part.inputs if self._producers[tensor].is_operation)
        missing = set(computed) - self._saved
        if not missing:
            return
        lead = self.piece({self._producers[tensor] for tensor in missing}, self._saved, missing)
        count = 0
        with Probe(suspect, lead, False) as probe:
            for sample in self.inputs(lead):
                values = probe.run(sample, fresh=not stateful)
                with writing(self._folder, "Make room, or set TMPDIR"):
                    for tensor in lead.outputs:
                        np.save(self._path(count, tensor), values[tensor])
                count += 1
        self._saved.update(lead.outputs)
        self._forget_before(part, count)

    def _forget_before(self, part: Graph, samples: int) -> None:
        """Delete the saved tensors that neither this part nor a later one reads."""
        makers = (self._producers[tensor] for layer in part.operations for tensor in layer.outputs)
        start = min(self._order[layer] for layer in makers if layer not in self.constant)
        for tensor in list(self._saved):
            if all(self._order[user] < start for user in self._users[tensor]):
                self._saved.remove(tensor)
                for sample in range(samples):
                    self._path(sample, tensor).unlink()

    def inputs(self, part: Graph) -> Iterator[Sample]:
        wanted = part.named_inputs()
        for number, sample in enumerate(self._samples):
            own = {tensor: sample[name] for name, tensor in self._inputs.items()}
            yield {
                name: own[tensor] if tensor in own else np.load(self._path(number, tensor))
                for name, tensor in wanted.items()
            }

    def _path(self, sample: int, tensor: Tensor) -> Path:
        return self._folder / f"{sample}-{self._numbers[tensor]}.npy"
