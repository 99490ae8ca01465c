"""The runtimes that `quant` uses, in this process or in another."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from layertap.backends.catalog import entry
from layertap.base.model_formats import DEFAULT_BACKENDS
from layertap.commands.quant.bench import Bench
from layertap.commands.quant.shard import Shard, Tally, tally
from layertap.commands.quant.statistics import fastest
from layertap.graph import Graph
from layertap.probing.probe import Suspect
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
        return Suspect(here, name, OptimizerOptions(model_options={name: {"lend": "1"}} if name == "xnnpack" else {}))

    def apart(self, stack: contextlib.ExitStack) -> Suspect:
        """The user's runtime, in a worker of its own."""
        runtime = stack.enter_context(Runtime(python=self.python, timeout=self.timeout, remote=self.remote))
        return Suspect(runtime, self.backend, OptimizerOptions(model_options={self.backend: self.backend_options}))

    def open(self, graphs: list[Graph], stack: contextlib.ExitStack) -> Callable[[Shard], Tally]:
        pair = Pair(graphs[0], graphs[1] if graphs[1:] else None, "The twin")
        return functools.partial(tally, Bench(pair, *self.suspects(pair.graph.format, stack), stack), kernel=fastest())
