"""The connected models of an nnpackage, as one graph."""

import graphlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from layertap.base.errors import InputError
from layertap.dialects import dialect
from layertap.graph import Graph, Layer, Tensor, input_layer, output_layer


def chain(graphs: list[Graph], manifest: dict[str, Any], where: Path) -> Graph:
    """Layers are numbered through all the models, and their names start with their model's position."""
    graphs = _with_distinct_names(graphs)

    def end(triple: Any, side: str) -> tuple[int, Tensor]:
        found = re.fullmatch(r"([0-9]{1,9}):0:([0-9]{1,9})", triple) if isinstance(triple, str) else None
        model, position = map(int, found.groups()) if found else (len(graphs), 0)
        if model >= len(graphs) or position >= len(getattr(graphs[model], side)):
            raise InputError(f"{where}: {triple!r} is none of the models' {side}. Write it as 'model:0:position'.")
        return model, getattr(graphs[model], side)[position]

    links: dict[Tensor, Tensor] = {}
    after: dict[int, set[int]] = {model: set() for model in range(len(graphs))}
    for link in _listed({"model-connect": [], **manifest}, "model-connect", where):
        takers = _listed(link, "to", where)
        giver, source = end(link.get("from"), "outputs")
        for triple in takers:
            taker, target = end(triple, "inputs")
            links[target] = source
            after[taker].add(giver)
    inputs = [end(triple, "inputs")[1] for triple in _listed(manifest, "pkg-inputs", where)]
    outputs = [end(triple, "outputs")[1] for triple in _listed(manifest, "pkg-outputs", where)]
    try:
        order = list(graphlib.TopologicalSorter(after).static_order())
    except graphlib.CycleError:
        raise InputError(f"{where} connects its models in a circle. Mend model-connect.") from None
    whole = Graph([*map(input_layer, dict.fromkeys(inputs))], where.parent.parent.name)
    direct: dict[Tensor, Tensor] = {}
    for model in order:
        for target in graphs[model].inputs:
            if (target in links) == (target in inputs):
                raise InputError(
                    f"{where}: input {target.name!r} of model {model} must be in pkg-inputs or in model-connect, once."
                )
            if target in links and (bridge := _bridge(whole, direct.get(links[target], links[target]), target, where)):
                whole.layers.append(bridge)
            elif target in links:
                direct[target] = direct.get(links[target], links[target])
        whole.layers += [layer.copy(name=f"{model}:{layer.name}") for layer in graphs[model].operations]
    whole.layers += map(output_layer, outputs)
    whole.replace_uses(direct)
    for index, layer in enumerate(whole.operations):
        layer.index = index
    return whole


def _listed(record: Any, key: str, where: Path) -> list[Any]:
    if not (isinstance(record, dict) and isinstance(record.get(key), list)):
        raise InputError(
            f'{where} needs the lists "pkg-inputs", "pkg-outputs" and "model-connect" (with "from" and "to").'
        )
    return record[key]


def _with_distinct_names(graphs: list[Graph]) -> list[Graph]:
    taken: set[str] = set()
    distinct = []
    for model, graph in enumerate(graphs):
        graph = graph.copy()
        renamed = {
            tensor: replace(tensor, name=f"{model}:{tensor.name}") for tensor in graph.tensors() if tensor.name in taken
        }
        graph.replace_uses(renamed)
        for layer in graph.layers:
            layer.outputs = [renamed.get(tensor, tensor) for tensor in layer.outputs]
        taken.update(tensor.name for tensor in graph.tensors())
        distinct.append(graph)
    return distinct


def _bridge(graph: Graph, source: Tensor, target: Tensor, where: Path) -> Layer | None:
    """ONE converts between the types of connected models. None if they agree."""
    convertible = all(tensor.quantization or tensor.dtype == "float32" for tensor in (source, target))
    same = (source.dtype, source.quantization) == (target.dtype, target.quantization)
    if source.shape != target.shape or not (same or convertible):
        raise InputError(f"{where} connects {source.describe()} to {target.describe()}. Mend model-connect.")
    if same:
        return None
    operator = "QUANTIZE" if target.quantization else "DEQUANTIZE"
    return dialect(graph).make(operator, [source], f"connect-{target.name}").copy(outputs=[target])
