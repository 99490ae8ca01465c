"""The keywords of `check`, and which of them go together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from layertap.backends.base import Backend
from layertap.backends.catalog import entry
from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.base.model_formats import DEFAULT_BACKENDS, default_backend
from layertap.commands.options import SharedOptions
from layertap.graph import Graph
from layertap.inputs import InputOptions

#: What stands for the backend when a dump is judged.
RECORDING = "observed"


@dataclass(frozen=True, kw_only=True)
class CheckOptions(SharedOptions):
    """The keywords of `check`. Each but `progress` is the command line's option of that name."""

    #: What the model was converted from, as for `diff`.
    source: Any = None
    observed: PathLike | None = None
    map: PathLike | Mapping[str, str | None] | None = None
    layers: str | Sequence[str | int] | None = None
    max_memory: int | None = None
    stateful: bool = False
    strict: bool = False
    fp16: bool = False
    bf16: bool = False
    atol: float | None = None
    rtol: float | None = None
    steps: float | None = None
    #: Is told, now and then, what is being done.
    progress: Callable[[str], object] | None = None

    def reading(self, one_by_one: bool) -> InputOptions:
        split = one_by_one or self.samples is not None or self.stateful
        return self.input_options(split)


def backend_name(model: PathLike | Graph, backend: str | Backend | None, options: CheckOptions) -> str:
    if options.observed is not None:
        if backend is not None:
            raise InputError("Give a backend to run, or a dump with --observed, not both.")
        if options.layers or options.max_memory is not None:
            raise InputError(
                "--layers and --max-memory choose what to run, and a dump is judged whole. Leave them out."
            )
        return RECORDING
    if options.map is not None:
        raise InputError("--map pairs a dump's names with the model's. Add --observed DUMP, or drop it.")
    default = DEFAULT_BACKENDS[model.format] if isinstance(model, Graph) else default_backend(model)
    name = backend.name if isinstance(backend, Backend) else entry(backend or default).name
    if name == "reference":
        raise InputError(
            "The reference is the judge, so checking it can't fail. Choose a real backend, such as xnnpack."
        )
    if name == "command" and options.stateful:
        raise InputError("Each call of a command starts afresh. Record the samples in one run, and use --observed.")
    return name
