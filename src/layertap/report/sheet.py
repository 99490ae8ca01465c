"""Any result in the one form that the page and the viewers' overlays are drawn from."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from layertap.results.drawing import Block, View


@dataclass
class Entry:
    """What a result says of one layer or tensor."""

    status: str
    #: One for each of the sheet's columns, and one from 0 to 1 for each of its colourings.
    values: Sequence[float | str | None] = ()
    shades: Sequence[float | None] = ()
    facts: Mapping[str, str | None] = field(default_factory=dict)
    view: View | None = None


@dataclass
class Node:
    #: Its part of a link.
    key: str
    tensor: str
    block: Block | None
    entry: Entry
    #: The positions of the nodes that it reads.
    after: list[int] = field(default_factory=list)
    #: For two models: whether it is the source's, and the key of the other one's node that goes with it.
    is_source: bool = False
    partner: str | None = None
    #: Other nodes to go to, each as words and a key.
    links: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Note:
    title: str
    rows: Mapping[str, str | None]
    key: str


@dataclass
class Sheet:
    command: str
    verdict: str
    headline: str
    heading: list[str]
    findings: list[Note]
    remarks: list[str]
    nodes: list[Node]
    columns: list[str]
    #: The name of each, and what its two ends mean.
    colourings: list[tuple[str, str, str]]
    #: The plot: its title, and the mark for each column that it shows.
    plot: str
    marks: dict[int, Literal["dot", "line", "limit"]]
    logarithmic: bool = True
    #: What the two sides of a view are called.
    sides: tuple[str, str] = ("Expected", "Observed")
    #: The key of the node to open where there is no finding.
    first: str | None = None


def layer_key(subgraph: int, index: int | None) -> str:
    return f"layer-{subgraph}-{index}" if subgraph else f"layer-{index}"


def joined(blocks: Iterable[Block], entries: Mapping[tuple[int, str | int | None], Entry]) -> list[Node]:
    """`entries` go by subgraph, and then by a layer's index or a tensor's name."""
    nodes: list[Node] = []
    made: dict[tuple[int, str], int] = {}
    for block in blocks:
        after = [*dict.fromkeys(made[block.subgraph, name] for name in block.inputs if (block.subgraph, name) in made)]
        own = {name: entries[block.subgraph, name] for name in block.outputs if (block.subgraph, name) in entries}
        entry = entries.get((block.subgraph, block.index)) or Entry("" if block.index is None else "unobserved")
        made |= {(block.subgraph, name): len(nodes) for name in block.outputs}
        for slot, (name, each) in enumerate((own or {next(iter(block.outputs), ""): entry}).items()):
            key = f"input-{len(nodes)}" if block.index is None else layer_key(block.subgraph, block.index)
            made[block.subgraph, name] = len(nodes)
            nodes.append(Node(key + f".{slot}" * bool(slot), name, block, each, after))
    return nodes


def relative(values: Sequence[float | None], groups: Sequence[str]) -> list[float | None]:
    """Each value as a share of the largest finite one in its group."""
    tops: dict[str, float] = {}
    for value, group in zip(values, groups, strict=True):
        tops[group] = max(tops.get(group, 0.0), value if value and math.isfinite(value) else 0.0)
    return [value and min(1.0, value / (tops[group] or 1)) for value, group in zip(values, groups, strict=True)]
