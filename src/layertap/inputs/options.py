"""How inputs are to be read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layertap.base.errors import InputError


@dataclass(frozen=True)
class InputOptions:
    #: The most samples to use, or how many random ones to make.
    samples: int | None = None
    seed: int = 0
    #: "nhwc" or "nchw": the order of an array's axes, or of the input that an image goes to.
    layout: str | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bgr: bool = False
    #: Take a longer first axis as several samples even where the model would take it as one batch.
    split_batches: bool = False
    #: Let a bad file among several fail when it is read, as one sample.
    defer_errors: bool = False

    def __post_init__(self) -> None:
        if self.samples is not None and self.samples < 1:
            raise InputError(f"The number of samples must be 1 or more, not {self.samples}.")
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, not {self.seed}.")
        if self.layout not in (None, "nhwc", "nchw"):
            raise InputError(f"There is no layout {self.layout!r}. Use nhwc or nchw.")
        if self.std is not None and not np.all(self.std):
            raise InputError("--std can't be 0: pixels are divided by it.")

    @property
    def normalizes(self) -> bool:
        return self.mean is not None or self.std is not None
