"""The backend under test."""

from dataclasses import dataclass

from layertap.runtime.options import OptimizerOptions
from layertap.runtime.runtime import Runtime


@dataclass(frozen=True)
class Suspect:
    """A backend, and how it is to run."""

    runtime: Runtime
    backend: str
    options: OptimizerOptions
