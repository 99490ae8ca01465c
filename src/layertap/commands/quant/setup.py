"""The runtimes that `quant` uses, in this process or in another."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from layertap.backends.catalog import entry
from layertap.base.errors import RuntimeFailure
from layertap.base.model_formats import DEFAULT_BACKENDS
from layertap.commands.quant.bench import Bench
from layertap.commands.quant.shard import Shard, Tally, tally
from layertap.commands.quant.statistics import fastest
from layertap.graph import Graph
from layertap.probing.probe import Probe, Suspect
from layertap.quantization.pairing.pair import Pair
from layertap.runtime.options import OptimizerOptions
from layertap.runtime.runtime import Runtime


@dataclass(frozen=True)
class Setup:
    backend: str
    backend_options: Mapping[str, Any]
    python: str | None
    timeout: float
    remote: str | None = None

    def suspects(self, format: str, stack: contextlib.ExitStack) -> tuple[Suspect, Suspect]:
        """For the quantized model, and for float ones. The default runtime runs here, where no tensor is piped."""
        fast = self.fast(format, stack)
        is_default = entry(self.backend).name == fast.backend and not (
            self.python or self.remote or self.backend_options
        )
        return fast if is_default else self.apart(stack), fast

    def fast(self, format: str, stack: contextlib.ExitStack) -> Suspect:
        """The format's default runtime, in this process."""
        name, here = DEFAULT_BACKENDS[format], stack.enter_context(Runtime(isolate=False))
        options = {"lend": "1"} if name == "xnnpack" else entry(name).internals.exact_options or {}
        return Suspect(here, name, OptimizerOptions(model_options={name: options}))

    def apart(self, stack: contextlib.ExitStack) -> Suspect:
        """The user's runtime, in a worker of its own, with exact integer kernels unless the user says otherwise."""
        runtime = stack.enter_context(Runtime(python=self.python, timeout=self.timeout, remote=self.remote))
        options = {**(entry(self.backend).internals.exact_options or {}), **self.backend_options}
        return Suspect(runtime, self.backend, OptimizerOptions(model_options={self.backend: options}))

    def as_given(self, suspect: Suspect) -> Suspect:
        """The same runtime, with the user's options alone."""
        return replace(suspect, options=OptimizerOptions(model_options={self.backend: self.backend_options}))

    def require_device(self, suspect: Suspect, graph: Graph) -> None:
        """Figures from the CPU must not pass for those of a device that took no layer."""
        if not (self.backend_options or entry(self.backend).internals.only_by_name):
            return
        placement = None
        # A refusal is told when the model is run.
        with contextlib.suppress(RuntimeFailure), Probe(suspect, graph, False) as probe:
            placement = probe.placement
        if placement and placement.is_idle:
            raise RuntimeFailure(self.backend, "refused", placement.idle_warning())

    def open(self, graphs: list[Graph], stack: contextlib.ExitStack) -> Callable[[Shard], Tally]:
        pair = Pair(graphs[0], graphs[1] if graphs[1:] else None, "The twin")
        return functools.partial(tally, Bench(pair, *self.suspects(pair.graph.format, stack), stack), kernel=fastest())
