"""`diff`: the steps."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from layertap import models
from layertap.base.files import PathLike
from layertap.base.mapped import unchanged
from layertap.base.model_formats import default_backend
from layertap.commands.diff.assemble import assemble, merged
from layertap.commands.diff.sources import open_source
from layertap.conversion.comparison import compare
from layertap.conversion.side import Model, StandIn, Values
from layertap.dialects import dialect
from layertap.graph import Graph, Layer, numpy_type
from layertap.inputs import InputOptions, with_loader
from layertap.reference import Expected
from layertap.reference.sizes import in_step_with
from layertap.results.diff import DiffResult


@dataclass(frozen=True, kw_only=True)
class DiffOptions:
    """The keywords of `diff`. Each but `details` and `progress` is the command line's option of that name."""

    loader: str | None = None
    samples: int | None = None
    seed: int = 0
    signature: str | None = None
    shapes: Mapping[str, Sequence[int]] | None = None
    layout: str | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bgr: bool = False
    #: Keep maps of every layer for the page, as `--html` does, and not only of the faulty ones.
    details: bool = False
    #: Is told, now and then, what is being done.
    progress: Callable[[str], object] | None = None


def diff(source: Any, converted: PathLike | Graph, inputs: Any = None, **options: Any) -> DiffResult:
    """Name the layers where `converted` means something else than `source`.

    `source` is a model, a dump of its run, or a PyTorch module. `inputs` is as for `check`, in the source's names and
    layout; without it, the inputs are random. Unrelated models, and inputs that can't be paired, raise `InputError`.
    """
    chosen = DiffOptions(**options)
    tell = chosen.progress or (lambda doing: None)
    reading = InputOptions(chosen.samples, chosen.seed, chosen.layout, chosen.mean, chosen.std, chosen.bgr, True)
    with unchanged(source, converted), stand_ins() as stand_in:
        graph = converted if isinstance(converted, Graph) else models.load(converted, _own(converted, chosen.signature))
        label = graph.name if isinstance(converted, Graph) else os.fspath(converted)
        model = Model(label, dialect(graph).grouped(graph), stand_in)
        given = with_loader(inputs, chosen.loader)
        opened = open_source(source, model, given, reading, chosen.shapes or {}, _own(source, chosen.signature))
        result = None
        for number, side in enumerate(opened.runs):
            tell(f"Comparing sample {number + 1}")
            side.run()
            with in_step_with(side.values.values()):
                own = assemble(compare(side, model), number, chosen.details)
            result = own if result is None else merged(result, own)
    assert result is not None
    result.inputs = opened.inputs or dict.fromkeys(side.model.graph.named_inputs(), "the recording")
    result.notes += opened.notes
    return result


def _own(model: Any, signature: str | None) -> str | None:
    """Only TFLite files have signatures."""
    return signature if isinstance(model, str | os.PathLike) and default_backend(model) == "xnnpack" else None


@contextlib.contextmanager
def stand_ins() -> Iterator[StandIn]:
    """A real runtime, started only if a layer turns up that the reference lacks."""
    with contextlib.ExitStack() as stack:
        suspects: list[Any] = []

        def stand_in(graph: Graph, layer: Layer, values: Values) -> list[Expected]:
            from layertap.probing.second_opinion import second_opinion
            from layertap.probing.suspect import Suspect
            from layertap.runtime.options import OptimizerOptions
            from layertap.runtime.runtime import Runtime

            if not suspects:
                suspects.append(Suspect(stack.enter_context(Runtime()), "reference", OptimizerOptions()))
            known = (tensor for tensor in layer.operands if tensor in values and not tensor.constant)
            stored = {tensor: values[tensor].astype(numpy_type(tensor.dtype), order="C") for tensor in known}
            return second_opinion(suspects[0], graph, [layer], stored)[1]

        yield stand_in
