"""What `optimize` may do to a graph."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from layertap.graph import Layer


@dataclass(kw_only=True)
class OptimizerOptions:
    #: True taps every layer. A collection taps those layers, each given as itself, by name or by index.
    debug: bool | Collection[Layer | str | int] = False
    #: Options for each runtime, by backend name.
    model_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
