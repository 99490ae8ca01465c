"""A loaded network's timings, from its programs to a profile."""

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Sequence

from layertap.backends.base import Program
from layertap.base.errors import LinkError, RuntimeFailure
from layertap.dumps.profile import Profile, Span
from layertap.runtime.partitions import Partition


class Timing:
    def __init__(self, programs: Sequence[tuple[Partition, Program]]) -> None:
        self._programs = list(programs)
        #: Without the spans of programs that tell late.
        self.profile = Profile()
        self._spans: dict[tuple[int, int], Span] = {}
        #: For such a program, by its number: the start and length of each inference, or None for an untimed one.
        self._waiting: dict[int, list[tuple[float, float] | None]] = defaultdict(list)

    def add(self, began: float, bound_inputs: float, bound_outputs: float, starts: list[float]) -> None:
        """An inference that has just ended. `starts` has each program's."""
        profile, now = self.profile, time.perf_counter()
        profile.inference.add(began, now - began)
        profile.inputs.add(began, bound_inputs - began)
        profile.outputs.add(bound_inputs, bound_outputs - bound_inputs)
        profile.execute.add(bound_outputs, now - bound_outputs)
        for number, (start, (_, program)) in enumerate(zip(starts, self._programs, strict=True)):
            if program.times_late:
                self._waiting[number].append((start, program.seconds))
            else:
                self._add_spans(number, start, program.seconds, program.layer_seconds)
        self._list_spans()

    def skip(self) -> None:
        """An inference that doesn't count."""
        for number, (_, program) in enumerate(self._programs):
            if program.times_late:
                self._waiting[number].append(None)

    def complete(self) -> Profile:
        while self._waiting:
            number, inferences = self._waiting.popitem()
            told = []
            with contextlib.suppress(RuntimeFailure, LinkError):
                told = self._programs[number][1].late_layer_seconds()
            if len(told) != len(inferences) or None in told:
                told = []
            for inference, by_layer in itertools.zip_longest(inferences, told):
                if inference:
                    start, whole = inference
                    self._add_spans(number, start, whole, by_layer)
        self._list_spans()
        return self.profile

    def _add_spans(self, number: int, start: float, whole: float, by_layer: list[float] | None) -> None:
        partition = self._programs[number][0]
        operations = partition.graph.operations
        if by_layer is None:
            name = operations[0].name + (f" to {operations[-1].name}" if len(operations) > 1 else "")
            self._spans.setdefault((number, -1), Span(name, "partition", partition.backend)).add(start, whole)
            return
        for position, (layer, seconds) in enumerate(zip(operations, by_layer, strict=True)):
            span = Span(layer.name, "layer", partition.backend, layer.operator, layer.guid)
            self._spans.setdefault((number, position), span).add(start, seconds)
            start += seconds

    def _list_spans(self) -> None:
        self.profile.spans = [self._spans[key] for key in sorted(self._spans)]
