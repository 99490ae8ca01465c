"""The runtimes that `quant` uses, in this process or in another."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from layertap.backends.catalog import entry
from layertap.base.model_formats import DEFAULT_BACKENDS
from layertap.commands.quant.bench import Bench, Pair
from layertap.commands.quant.shard import Shard, Tally, tally
from layertap.commands.quant.statistics import fastest
from layertap.graph import Graph
from layertap.probing.probe import Suspect
from layertap.runtime.options import OptimizerOptions
from layertap.runtime.runtime import Runtime


@dataclass(frozen=True)
class Setup:
    backend: str
    backend_options: Mapping[str, Any]
    python: str | None
    timeout: float

    def suspects(self, format: str, stack: contextlib.ExitStack) -> tuple[Suspect, Suspect]:
        """For the quantized model, and for float ones. The default runtime runs here, where no tensor is piped."""
        name = DEFAULT_BACKENDS[format]
        here = stack.enter_context(Runtime(isolate=False))
        fast = Suspect(here, name, OptimizerOptions(model_options={name: {"lend": "1"}} if name == "xnnpack" else {}))
        if entry(self.backend).name == name and not self.python and not self.backend_options:
            return fast, fast
        apart = stack.enter_context(Runtime(python=self.python, timeout=self.timeout))
        return Suspect(apart, self.backend, OptimizerOptions(model_options={self.backend: self.backend_options})), fast

    def open(self, graphs: list[Graph], stack: contextlib.ExitStack) -> Callable[[Shard], Tally]:
        pair = Pair(graphs[0], graphs[1] if graphs[1:] else None, "The twin")
        return functools.partial(tally, Bench(pair, *self.suspects(pair.graph.format, stack), stack), kernel=fastest())
