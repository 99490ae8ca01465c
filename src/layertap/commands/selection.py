"""`--layers`: choosing layers by number, range, name or pattern."""

import fnmatch
import re
from collections.abc import Iterable

from layertap.base.errors import InputError
from layertap.graph import Graph, Layer, Tensor


def selected(graph: Graph, wanted: str | Iterable[str | int]) -> dict[Layer, list[Tensor]]:
    """The layers in the order that they run, each with the outputs that are meant."""
    names = {name for layer in graph.operations for name in (layer.name, *(each.name for each in layer.outputs))}
    given = [*map(str, [wanted] if isinstance(wanted, str) else wanted)]
    picked: set[Tensor | Layer] = set()
    for text in (part for each in given for part in ([each] if each in names else map(str.strip, each.split(",")))):
        span = re.fullmatch(r"(\d{1,9})(-(\d{1,9})?)?", text)
        indices = range(int(span[1]), int(span[3] or (2**31 if span[2] else span[1])) + 1) if span else range(0)
        # A name is taken as it is, whatever brackets it has.
        pattern = re.compile(re.escape(text) if text in names or span else fnmatch.translate(text)).fullmatch
        found: list[Tensor | Layer] = []
        for layer in graph.operations:
            whole = (layer.index or 0) in indices or pattern(layer.name) or pattern(layer.operator)
            found += [layer, *layer.outputs] if whole else [each for each in layer.outputs if pattern(each.name)]
        if not found:
            raise InputError(f"The model has no layer or tensor {text!r}. `layertap check -v` lists its layers.")
        picked.update(found)
    chosen = {layer: [each for each in layer.outputs if each in picked] for layer in graph.operations}
    return {layer: outputs for layer, outputs in chosen.items() if outputs or layer in picked}
