"""layertap: find the faulty layer of an edge model. The names here and in `testing` are public; the rest is not."""

import importlib
from typing import TYPE_CHECKING, Any

from layertap.base.version import __version__ as __version__

# Each name is imported on first use, so that the command line starts its worker before NumPy has loaded.
_HOMES = {
    "Builder": "builder",
    "CheckResult": "results.check",
    "DiffResult": "results.diff",
    "FixResult": "results.fix",
    "Graph": "graph",
    "InputError": "base.errors",
    "Layer": "graph",
    "LayertapError": "base.errors",
    "LayertapWarning": "base.errors",
    "LinkError": "base.errors",
    "OptimizerOptions": "runtime.options",
    "QuantResult": "results.quant",
    "Quantization": "graph",
    "Runtime": "runtime.runtime",
    "RuntimeFailure": "base.errors",
    "SweepResult": "results.sweep",
    "Tensor": "graph",
    "check": "commands.check.command",
    "diff": "commands.diff.command",
    "fix": "commands.fix.command",
    "load": "models",
    "load_result": "results.loading",
    "optimize": "runtime.optimize",
    "permute": "graph",
    "quant": "commands.quant.command",
    "record": "commands.record",
    "save": "models",
    "sweep": "commands.sweep.command",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from layertap.base.errors import InputError as InputError
    from layertap.base.errors import LayertapError as LayertapError
    from layertap.base.errors import LayertapWarning as LayertapWarning
    from layertap.base.errors import LinkError as LinkError
    from layertap.base.errors import RuntimeFailure as RuntimeFailure
    from layertap.builder import Builder as Builder
    from layertap.commands.check.command import check as check
    from layertap.commands.diff.command import diff as diff
    from layertap.commands.fix.command import fix as fix
    from layertap.commands.quant.command import quant as quant
    from layertap.commands.record import record as record
    from layertap.commands.sweep.command import sweep as sweep
    from layertap.graph import Graph as Graph
    from layertap.graph import Layer as Layer
    from layertap.graph import Quantization as Quantization
    from layertap.graph import Tensor as Tensor
    from layertap.graph import permute as permute
    from layertap.models import load as load
    from layertap.models import save as save
    from layertap.results.check import CheckResult as CheckResult
    from layertap.results.diff import DiffResult as DiffResult
    from layertap.results.fix import FixResult as FixResult
    from layertap.results.loading import load_result as load_result
    from layertap.results.quant import QuantResult as QuantResult
    from layertap.results.sweep import SweepResult as SweepResult
    from layertap.runtime.optimize import optimize as optimize
    from layertap.runtime.options import OptimizerOptions as OptimizerOptions
    from layertap.runtime.runtime import Runtime as Runtime


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("layertap.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'layertap' has no attribute {name!r}")
    return getattr(importlib.import_module(f"layertap.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
