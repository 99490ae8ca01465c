"""One side's layers at a parting, ready to run again with something changed."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from layertap.conversion.rounding import differences
from layertap.conversion.side import Side, Values, real
from layertap.graph import Array, Layer, Tensor
from layertap.judging.distance import aligned
from layertap.reference.tables import table

#: A change must also leave no more than this share of the difference.
_LEFT_OVER = 1 / 8
#: So many elements must differ, before a number that was fitted to them means anything.
LEAST_FITTED = 8


@dataclass(frozen=True)
class Cause:
    words: str
    #: The converted model's layer that it names, if it names one.
    layer: Layer | None = None


@dataclass(frozen=True)
class Half:
    side: Side
    is_source: bool
    layers: list[Layer]
    given: Values
    end: Tensor
    #: The real values of `end`, and the other side's in the same layout.
    own: Array
    target: Array
    #: The largest difference that is rounding.
    allowance: float

    @property
    def runnable(self) -> list[Layer]:
        return [] if self.side.model.is_recorded else self.layers

    def run(self, layers: Mapping[Layer, Layer | None] = {}, constants: Values = {}) -> Array | None:  # noqa: B006
        """The end's real values, with these layers replaced or skipped, and these constants changed."""
        values: Any = ChainMap({}, dict(constants), self.given)  # type: ignore[arg-type]
        for layer in self.layers:
            changed = layers.get(layer, layer)
            if changed is not None:
                results = self.side.compute(changed, values)
            else:
                data, output = next(each for each in layer.operands if each in self.side.model.data), layer.outputs[0]
                results = {output: output.stored(data.real(values[data]))} if data in values else {}
            if not results:
                return None
            values.update(results)
        return real(self.end, values[self.end]) if self.end in values.maps[0] else None

    def distance(self, result: Array | None) -> float:
        shaped = None if result is None else aligned(result, self.target.shape)
        return np.inf if shaped is None else float(np.linalg.norm(differences(shaped, self.target).ravel() * 1.0))

    @cached_property
    def wrong(self) -> int:
        """How many elements differ."""
        if self.own.shape != self.target.shape:
            return self.target.size
        return int(np.count_nonzero(differences(self.own, self.target) > self.allowance))

    def reproduces(self, result: Array | None) -> bool:
        shaped = None if result is None else aligned(result, self.target.shape)
        if shaped is None or differences(shaped, self.target).max(initial=0) > self.allowance:
            return False
        return self.distance(shaped) <= _LEFT_OVER * self.distance(self.own)

    def constants(self) -> Iterator[tuple[Layer, Tensor, Array]]:
        """The operands that don't follow from the data, with their stored values."""
        for layer in self.runnable:
            for tensor in dict.fromkeys(layer.operands):
                values = self.given.get(tensor, tensor.data)
                if tensor not in self.side.model.data and tensor.is_numeric and values is not None and values.size:
                    yield layer, tensor, np.asarray(values)

    def options(self, layer: Layer) -> dict[str, Any]:
        """With those that the file leaves at their defaults."""
        kernel = None if self.side.model.is_recorded else table(layer.format).find(layer)
        implied = getattr(kernel.function, "__kwdefaults__", None) if kernel else None
        return {**(implied or {}), **layer.options}

    def has(self, layer: Layer, present: str, needed: str) -> Cause:
        """For a layer of this side that gives the other's values with `needed` in place of what is `present`."""
        if self.is_source:
            return Cause(f"the source's {layer.operator} has {present}, and the conversion acts as with {needed}")
        return Cause(f"{layer.operator} has {present}, where the source needs {needed}", layer)


def shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return shown(value.item()) if value.size == 1 else f"[{', '.join(map(shown, value.ravel().tolist()))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(list(value) if isinstance(value, tuple) else value)
