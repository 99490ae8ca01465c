"""A result for viewers that users already have: Model Explorer, Netron and Graphviz."""

import json
from collections.abc import Iterator
from typing import Any

from layertap.dumps.dot import record_text
from layertap.report.sheet import Node, Sheet
from layertap.report.sheets import sheet
from layertap.report.text import number, short

_FAULT, _UNKNOWN, _FULL = "#d55e00", "#dddddd", (86, 160, 220)


def _colour(node: Node) -> str:
    """White to blue within the allowance, and vermilion for a fault: safe for colour-blind readers."""
    shade = node.entry.shades[0] if node.entry.shades else None
    if node.entry.status in ("fault", "diverged"):
        return _FAULT
    return _UNKNOWN if shade is None else "#" + "".join(f"{round(255 + (end - 255) * shade):02x}" for end in _FULL)


def _figures(drawn: Sheet, node: Node) -> Iterator[tuple[str, str]]:
    yield "Status", node.entry.status
    yield from ((label, text) for label, text in node.entry.facts.items() if text and label in ("Cause", "Pattern"))
    yield from (
        (name, number(each)) for name, each in zip(drawn.columns, node.entry.values, strict=False) if each is not None
    )


def model_explorer(result: Any) -> str:
    """Its custom node data, by output tensor."""
    drawn, results = sheet(result), {}
    for node in (each for each in drawn.nodes if each.entry.status and not each.is_source):
        value = node.entry.values[0] if node.entry.values else None
        known = isinstance(value, float | int) and abs(value) < float("inf")
        results[node.tensor] = {"value": value if known else node.entry.status, "bgColor": _colour(node)}
    return json.dumps({"name": f"layertap: {drawn.columns[0]}", "results": results}, indent=1) + "\n"


def netron(result: Any) -> str:
    """Its attachment. It finds TFLite's nodes by their position, and ONNX's by name."""
    drawn = sheet(result)
    metrics = [{"kind": "model", "target": "", "name": "layertap", "value": drawn.headline}]
    for node in (each for each in drawn.nodes if each.entry.status and not each.is_source):
        targets = [{"kind": "value", "target": node.tensor.partition("\n")[0]}]
        if node.block and node.block.index is not None:
            targets.append({"kind": "node", "target": node.block.name.partition("\n")[0]})
            targets += [{"kind": "node", "identifier": str(node.block.index)}] * (node.block.subgraph == 0)
        metrics += [each | {"name": name, "value": text} for each in targets for name, text in _figures(drawn, node)]
    return json.dumps({"signature": "netron:attachment", "metrics": metrics}, indent=1) + "\n"


def dot(result: Any) -> str:
    drawn = sheet(result)
    lines = ["digraph layertap {", '    node [shape="record" style="filled" fontname="sans-serif" fontsize=10];']
    for position, node in enumerate(drawn.nodes):
        block = node.block
        title = "" if block is None else block.operator if block.index is None else f"{block.index} {block.operator}"
        rows = [short(node.tensor, 40), *(f"{name}: {text}" for name, text in _figures(drawn, node) if text)]
        label = f"{{{record_text(title)}|" + "".join(f"{record_text(row)}\\l" for row in rows) + "}"
        lines.append(f'    {position} [label="{label}" fillcolor="{_colour(node)}"];')
        lines += (f"    {source} -> {position};" for source in node.after)
    return "\n".join([*lines, "}\n"])
