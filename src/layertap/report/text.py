"""Text that is safe and short enough for a terminal."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import click

from layertap.base.wording import ranges

if TYPE_CHECKING:
    from layertap.results.check import LayerResult


def plain(text: str) -> str:
    """Names come from files: show their control characters instead of obeying them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def short(name: str, width: int = 60) -> str:
    """Converters join the names of all the operations that they fuse; the two ends say the most."""
    name = plain(name)
    head = (width - 3) // 2
    return name if len(name) <= width else f"{name[:head]}...{name[head + 3 - width :]}"


def tensor_name(name: str, width: int = 44) -> str:
    """Without the ending that ONNX Runtime's quantizer gives them all."""
    return short(name.removesuffix("_QuantizeLinear_Output"), width)


def number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.3g}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def names(found: Sequence[str], most: int = 6) -> str:
    return ", ".join(short(name, 40) for name in found[:most]) + (
        f" and {len(found) - most} more" if len(found) > most else ""
    )


def fed(inputs: Mapping[str, str], most: int = 6) -> list[str]:
    """How each input was fed."""
    lines = [f"  {short(name, 40)} <- {plain(how)}" for name, how in list(inputs.items())[:most]]
    return lines + [f"  ... and {len(inputs) - most} more inputs"] * (len(inputs) > most)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Aligned columns; those in `right` are numbers."""
    cells = [header, *rows]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    lines = [
        "  ".join(cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in cells
    ]
    return [click.style(lines[0], bold=True), *lines[1:]]


def where(layers: Sequence["LayerResult"]) -> str:
    """Such as `layers 3-5, 9; 0-2 of subgraph 1`."""
    by_graph = defaultdict(list)
    for layer in layers:
        by_graph[layer.subgraph].append(layer.index)
    parts = [ranges(found) + (f" of subgraph {graph}" if graph else "") for graph, found in by_graph.items()]
    return f"layer{'s' if len(layers) > 1 else ''} {'; '.join(parts)}"


def next_lines(command: str | None) -> list[str]:
    """A report's last lines."""
    return ["", "Next:", f"  {plain(command)}"] if command else []
