"""The keywords of `fix`. Each but `progress` is the command line's option of that name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from layertap.base.files import PathLike
from layertap.commands.options import SharedOptions


@dataclass(frozen=True, kw_only=True)
class FixOptions(SharedOptions):
    target: float | None = None
    integer_only: bool = False
    fp16: bool = False
    labels: Any = None
    observed: PathLike | None = None
    map: PathLike | Mapping[str, str | None] | None = None
    #: Called with a few words as each stage begins.
    progress: Callable[[str], object] | None = None
