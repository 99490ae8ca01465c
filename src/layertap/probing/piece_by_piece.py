"""Running a model piece by piece, with the tensors between the pieces kept on disk for each sample."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from layertap.base.files import writing
from layertap.dialects import constant_layers, dialect, uses_resources
from layertap.graph import Array, Graph, Layer, Tensor, ancestors, input_layer, output_layer
from layertap.probing.fusion import Sample
from layertap.probing.probe import Probe, Subject


class Frontier:
    def __init__(self, graph: Graph, samples: Iterable[Sample], folder: Path) -> None:
        """`graph` is grouped."""
        self._graph, self._samples, self._folder = graph, samples, folder
        self._producers, self._users, self.constant = graph.producers(), graph.consumers(), constant_layers(graph)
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

        def can_feed(tensor: Tensor) -> bool:
            return self._producers[tensor] not in self.constant and dialect(self._graph).can_tap(tensor)

        def closed(layers: Collection[Layer]) -> set[Layer]:
            needed = (tensor for layer in layers for tensor in layer.operands)
            return {*layers, *ancestors(needed, self._producers, can_feed if given is None else given.__contains__)}

        members = closed(layers)
        if any(map(uses_resources, members)):
            # Variables live in one interpreter.
            members = closed([*members, *self._resources])
        ordered = sorted(members, key=self._order.__getitem__)
        read = (tensor for layer in ordered for tensor in layer.operands if tensor in self._producers)
        inputs = dict.fromkeys(each for each in read if self._producers[each] not in members)
        made = filter(can_feed, (tensor for layer in ordered for tensor in layer.outputs))
        ends = [
            each for each in made if each in also or not (self._users[each] and members.issuperset(self._users[each]))
        ]
        body = [*map(input_layer, inputs), *(each.copy() for each in ordered), *map(output_layer, ends)]
        return Graph(body, self._graph.name, self._graph.index, self._graph.format)

    def advance(self, part: Graph, subject: Subject, stateful: bool) -> None:
        """Have the runtime compute the part's inputs. Parts come in the order that they run."""
        missing = {each for each in part.inputs if each not in self._saved and self._producers[each].is_operation}
        if not missing:
            return
        lead = self.piece({self._producers[each] for each in missing}, self._saved, missing)
        with Probe(subject, lead, False) as probe:
            for number, sample in enumerate(self.inputs(lead)):
                values = probe.run(sample, fresh=not stateful)
                with writing(self._folder, "Make room, or set TMPDIR"):
                    for tensor in lead.outputs:
                        np.save(self._path(number, tensor), values[tensor])
        self._saved.update(lead.outputs)
        start = min(
            self._order[self._producers[each]]
            for layer in part.operations
            for each in layer.outputs
            if layer not in self.constant
        )
        for tensor in [each for each in self._saved if all(self._order[user] < start for user in self._users[each])]:
            self._saved.remove(tensor)
            for each in range(number + 1):
                self._path(each, tensor).unlink()

    def inputs(self, part: Graph) -> Iterator[Mapping[str, Array]]:
        wanted = part.named_inputs()
        for number, sample in enumerate(self._samples):
            own = {tensor: sample[name] for name, tensor in self._inputs.items()}
            yield {
                name: own[each] if each in own else np.load(self._path(number, each)) for name, each in wanted.items()
            }

    def _path(self, sample: int, tensor: Tensor) -> Path:
        return self._folder / f"{sample}-{self._numbers[tensor]}.npy"
