"""The keywords of `sweep`. Each but `progress` is the command line's option of that name."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from layertap.backends.catalog import PROBE_TIMEOUT
from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.commands import parallel
from layertap.graph import Graph
from layertap.inputs import is_empty

_USUAL_SECONDS = 60.0


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    seconds: float | None = None
    probes: int | None = None
    seed: int = 0
    operators: str | Sequence[str] | None = None
    format: str | None = None
    like: PathLike | Graph | None = None
    inputs: Any = None
    shapes: Mapping[str, Sequence[int]] | None = None
    signature: str | None = None
    known: PathLike | None = None
    #: Where the reproducers go.
    output: PathLike | None = None
    backend_options: Mapping[str, Any] | None = None
    python: str | None = None
    remote: str | None = None
    timeout: float = PROBE_TIMEOUT
    jobs: int | None = None
    scheduler: str | None = None
    #: Is told, now and then, what is being done.
    progress: Callable[[str], object] | None = None

    @property
    def time_limit(self) -> float:
        return self.seconds or (math.inf if self.probes else _USUAL_SECONDS)

    def validate(self) -> None:
        parallel.validate(self.jobs, self.scheduler)
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise InputError(f"--seconds must be a number above 0, not {self.seconds}.")
        if self.probes is not None and self.probes < 1:
            raise InputError(f"--probes must be 1 or more, not {self.probes}.")
        if self.format not in (None, "tflite", "onnx"):
            raise InputError(f"There is no format {self.format!r}. Choose tflite or onnx.")
        if self.like is None and (self.shapes or self.signature or not is_empty(self.inputs)):
            raise InputError("-i, --shape and --signature are for a model. Add --like MODEL, or leave them out.")
        if self.output is not None and os.path.exists(self.output) and not os.path.isdir(self.output):
            raise InputError(f"{self.output} is a file. Give a folder for the reproducers.")
