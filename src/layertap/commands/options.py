"""The keywords that `check` and `quant` share. Each is the command line's option of that name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from layertap.backends.catalog import DEFAULT_TIMEOUT
from layertap.inputs import InputOptions


@dataclass(frozen=True, kw_only=True)
class SharedOptions:
    loader: str | None = None
    samples: int | None = None
    seed: int = 0
    signature: str | None = None
    shapes: Mapping[str, Sequence[int]] | None = None
    layout: str | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bgr: bool = False
    backend_options: Mapping[str, Any] | None = None
    python: str | None = None
    remote: str | None = None
    timeout: float = DEFAULT_TIMEOUT
    jobs: int | None = None
    scheduler: str | None = None
    #: Keep maps of every layer for the page, as `--html` does, and not only of the faulty ones.
    details: bool = False

    def input_options(self, split_batches: bool, defer_errors: bool = False) -> InputOptions:
        return InputOptions(
            self.samples, self.seed, self.layout, self.mean, self.std, self.bgr, split_batches, defer_errors
        )
