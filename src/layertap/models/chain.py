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
    try:
        for link in manifest.get("model-connect", []):
            giver, source = end(link["from"], "outputs")
            for taker, target in (end(each, "inputs") for each in link["to"]):
                links[target] = source
                after[taker].add(giver)
        inputs = [end(each, "inputs")[1] for each in manifest["pkg-inputs"]]
        outputs = [end(each, "outputs")[1] for each in manifest["pkg-outputs"]]
        order = list(graphlib.TopologicalSorter(after).static_order())
    except (KeyError, TypeError):
        raise InputError(
            f'{where} needs the lists "pkg-inputs", "pkg-outputs" and "model-connect" (with "from" and "to").'
        ) from None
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


def _with_distinct_names(graphs: list[Graph]) -> list[Graph]:
    taken: set[str] = set()
    distinct = []
    for model, graph in enumerate(graphs):
        graph = graph.copy()
        renamed = {each: replace(each, name=f"{model}:{each.name}") for each in graph.tensors() if each.name in taken}
        graph.replace_uses(renamed)
        for layer in graph.layers:
            layer.outputs = [renamed.get(tensor, tensor) for tensor in layer.outputs]
        taken.update(tensor.name for tensor in graph.tensors())
        distinct.append(graph)
    return distinct


def _bridge(graph: Graph, source: Tensor, target: Tensor, where: Path) -> Layer | None:
    """ONE converts between the types of connected models. None if they agree."""
    convertible = all(each.quantization or each.dtype == "float32" for each in (source, target))
    same = (source.dtype, source.quantization) == (target.dtype, target.quantization)
    if source.shape != target.shape or not (same or convertible):
        raise InputError(f"{where} connects {source.describe()} to {target.describe()}. Mend model-connect.")
    if same:
        return None
    operator = "QUANTIZE" if target.quantization else "DEQUANTIZE"
    return dialect(graph).make(operator, [source], f"connect-{target.name}").copy(outputs=[target])
