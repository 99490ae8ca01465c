"""`run`: inferences over some samples, with their dumps, timings and signs of trouble."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layertap.base.errors import InputError, RuntimeFailure
from layertap.commands.run.scan import Health
from layertap.dialects import is_stateful
from layertap.dumps.snapshot import Entry, Snapshot
from layertap.graph import DEBUG, INPUT, Array, Graph, Tensor
from layertap.inputs import Samples
from layertap.passes.add_debug import without_debug
from layertap.results.run import OutputSummary, RunResult
from layertap.runtime.network import Network
from layertap.runtime.optimize import plan
from layertap.runtime.options import OptimizerOptions
from layertap.runtime.runtime import Runtime

Sample = Mapping[str, Array]
_SHOWN_VALUES = 8


@dataclass(frozen=True)
class Request:
    backends: Sequence[str]
    options: OptimizerOptions
    #: Keep every layer's output for the dump.
    all_layers: bool = False
    #: Look at every layer for trouble, in a second run if the first has no taps.
    scan: bool = True
    check_shapes: bool = False
    stateful: bool = False
    runs: int = 1
    warmup: int = 0


class _Tapped:
    """A loaded network, and what its debug layers saw in the latest inference."""

    def __init__(self, network: Network, runtime: Runtime, silent: bool, dump: bool) -> None:
        self.loaded = runtime.load(network, dump=dump)
        self.graph, taps = without_debug(network.graph)
        self.has_taps, self._has_state = bool(taps), any(map(is_stateful, self.graph.operations))
        self._used = False
        self.seen: dict[Tensor, Array] = {}
        layers = {layer.guid: layer for layer in self.graph.layers}
        self.loaded.on_debug(
            lambda guid, slot, values: self.seen.update({layers[guid].outputs[slot]: values}), also_print=not silent
        )

    def run(self, sample: Sample, fresh: bool, timed: bool = True) -> dict[str, Array]:
        if fresh and self._used and self._has_state:
            self.loaded.reset()
        self._used, self.seen = True, {}
        if not timed:
            self.loaded.warm_up(sample)
            return {}
        # A map, a sequence or text comes as an empty array of objects.
        outputs = {name: values for name, values in self.loaded.run(sample).items() if not values.dtype.hasobject}
        named = self.graph.named_outputs()
        self.seen |= {named[name]: values for name, values in outputs.items()}
        self.seen |= {tensor: sample[name] for name, tensor in self.graph.named_inputs().items()}
        return outputs


class Run:
    """Loads on construction. Iterating runs the samples, and gives each one's tensors; `result` is then complete."""

    def __init__(self, graph: Graph, samples: Samples, request: Request, runtime: Runtime, label: str) -> None:
        self._samples, self._request, self._runtime = samples, request, runtime
        self.result = RunResult(label, samples.describe(), len(samples))
        began = time.perf_counter()
        self._prepare(graph)
        self.result.prepare_seconds = time.perf_counter() - began

    def _prepare(self, graph: Graph) -> None:
        request = self._request
        prints = bool(request.options.debug)
        options = replace(request.options, debug=True) if request.all_layers else request.options

        def load(ask: bool) -> None:
            self._network = plan(
                graph, request.backends, options, self._runtime, ask=ask, check_shapes=request.check_shapes
            )
            self._main = _Tapped(self._network, self._runtime, silent=not prints, dump=True)

        try:
            # With a choice of backends, each is asked first. A single one is asked only to name the layer it refuses.
            load(ask=len(request.backends) > 1)
        except RuntimeFailure as failure:
            if len(request.backends) > 1 or failure.kind != "refused":
                raise
            load(ask=True)
        self.result.warnings = list(self._network.warnings)
        if (placement := self._main.loaded.placement) and placement.is_idle:
            self.result.warnings.append(placement.idle_warning())
        for layer in self._network.graph.operations:
            self.result.backends[layer.backend or ""] = self.result.backends.get(layer.backend or "", 0) + 1

    def __iter__(self) -> Iterator[Snapshot]:
        request, main, result = self._request, self._main, self.result
        scanner = main if main.has_taps else self._scanner()
        health = Health(main.graph)
        for number, sample in enumerate(self._samples):
            for _ in range(0 if number else request.warmup):
                main.run(sample, fresh=True, timed=False)
            for _ in range(request.runs):
                outputs = main.run(sample, fresh=not (request.stateful and number))
                result.run_seconds.append(main.loaded.seconds)
            if scanner and scanner is not main:
                try:
                    scanner.run(sample, fresh=not request.stateful)
                except RuntimeFailure as failure:
                    scanner = self._without_scan(failure)
            health.add((scanner.seen if scanner else {}) | main.seen, number)
            yield self._snapshot(outputs)
        result.scanned = "layers" if scanner else "outputs"
        result.flags, result._profile = health.flags(), main.loaded.profile
        result.outputs = [_summary(name, values) for name, values in outputs.items()]

    def _scanner(self) -> _Tapped | None:
        """The same network with taps."""
        if not self._request.scan:
            return None
        try:
            return _Tapped(self._network.tapped(), self._runtime, silent=True, dump=False)
        except (RuntimeFailure, InputError) as failure:
            return self._without_scan(failure)

    def _without_scan(self, failure: Exception) -> _Tapped | None:
        self.result.warnings.append(f"Only the outputs were scanned for NaN and overflow. With taps, {failure}")
        return None

    def _snapshot(self, outputs: Mapping[str, Array]) -> Snapshot:
        graph, seen = self._main.graph, self._main.seen
        producers, named = graph.producers(), graph.named_outputs()

        def entry(name: str, tensor: Tensor, role: Any, values: Array) -> Entry:
            layer = producers.get(tensor)
            return Entry(name, values, tensor, role, layer, layer.outputs.index(tensor) if layer else 0)

        entries = [entry(name, tensor, "input", seen[tensor]) for name, tensor in graph.named_inputs().items()]
        if self._request.all_layers:
            inner = (
                t
                for t, layer in producers.items()
                if t in seen and layer.operator not in (INPUT, DEBUG) and t.name not in named
            )
            entries += [
                entry(tensor.name, tensor, "inner", seen[tensor]) for tensor in inner if tensor not in named.values()
            ]
        entries += [entry(name, named[name], "output", values) for name, values in outputs.items()]
        return Snapshot(entries, self.result.model, ",".join(self.result.backends), self._main.loaded.seconds)


def _summary(name: str, values: Array) -> OutputSummary:
    first = values.reshape(-1)[:_SHOWN_VALUES]
    shown = [str(each) for each in first] if values.dtype.kind == "c" else first.tolist()
    summary = OutputSummary(name, values.dtype.name, list(values.shape), shown)
    if values.size and values.dtype.kind != "c":
        with np.errstate(invalid="ignore"):
            summary.min, summary.max, summary.argmax = float(values.min()), float(values.max()), int(values.argmax())
    return summary
