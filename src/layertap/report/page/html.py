"""A result as one page that works offline."""

import base64
import functools
import json
import zlib
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from layertap.base.version import __version__
from layertap.graph import Array
from layertap.report.exports.json import strict
from layertap.report.page.sweep import contents
from layertap.report.sheet import Node, Sheet
from layertap.report.sheets import sheet
from layertap.report.text import plain, short
from layertap.results.drawing import View
from layertap.results.sweep import SweepResult

_SCRIPTS = ("common.js", "graph.js", "plot.js", "table.js", "maps.js", "detail.js", "main.js")
_OPEN_FINDINGS = 4
#: Maps of so few values keep all their digits.
_FEW_VALUES = 300


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


@functools.cache
def _templates() -> jinja2.Environment:
    """Every value is escaped, unless a template marks it as safe."""
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["plain"] = plain
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates


def page(result: Any) -> str:
    if isinstance(result, SweepResult):
        return (
            _templates()
            .get_template("sweep.html")
            .render(contents(result), version=__version__, style=_asset("page.css"))
        )
    drawn = sheet(result)
    library = _asset("dagre.min.js").partition("//# sourceMappingURL")[0]
    template = _templates().get_template("page.html")
    return template.render(
        sheet=drawn,
        version=__version__,
        open_findings=_OPEN_FINDINGS,
        data=strict(_data(drawn)),
        style=_asset("page.css"),
        library=f"/* dagre\n{_asset('dagre.LICENSE')}*/\n{library}",
        script="\n".join(map(_asset, _SCRIPTS)),
    )


def framed(result: Any) -> str:
    """The page inside a notebook, where it can touch nothing around it."""
    return _templates().get_template("frame.html").render(page=page(result))


def _data(drawn: Sheet) -> dict[str, Any]:
    settings = {key: getattr(drawn, key) for key in ("columns", "colourings", "plot", "logarithmic", "sides")}
    first = drawn.findings[0].key if drawn.findings else drawn.first
    return settings | {"marks": [*drawn.marks.items()], "first": first, "nodes": [*map(_node, drawn.nodes)]}


def _node(node: Node) -> dict[str, Any]:
    block, entry = node.block, node.entry
    facts = [(label, plain(text)) for label, text in entry.facts.items() if text]
    data: dict[str, Any] = {"key": node.key, "tensor": plain(node.tensor), "status": entry.status, "after": node.after}
    data |= {"isSource": True} if node.is_source else {}
    data |= {"partner": node.partner} if node.partner else {}
    data |= {"links": [(plain(words), key) for words, key in node.links]} if node.links else {}
    if block:
        options = ", ".join(f"{name}={value}" for name, value in block.options.items())
        if options:
            facts.append(("Options", short(options, 400)))
        tensors = [
            (side, plain(name), text)
            for side, described in (("In", block.inputs), ("Out", block.outputs))
            for name, text in described.items()
        ]
        data |= {"operator": plain(block.operator), "name": plain(block.name), "tensors": tensors}
        data |= {"index": block.index, "subgraph": block.subgraph}
    values = [*map(_number, entry.values)]
    return data | {
        "values": values,
        "shades": [shade and round(shade, 3) for shade in entry.shades],
        "facts": facts,
        "view": entry.view and _view(entry.view),
    }


def _number(value: Any) -> Any:
    """JSON has no NaN or infinity, and JavaScript reads these words as them."""
    if not isinstance(value, float):
        return value
    return value if np.isfinite(value) else json.dumps(value)


def _view(view: View) -> dict[str, Any]:
    values, seen = np.concatenate([view.maps.ravel(), view.peaks]), view.maps[1][np.isfinite(view.maps[1])]
    # Two bytes would turn a large whole number into another.
    has_large_wholes = np.abs(seen).max(initial=0) > 256 and (seen % 1 == 0).all()
    width = 4 if has_large_wholes or values.size <= _FEW_VALUES else 2
    fields = {key: value for key, value in vars(view).items() if key not in ("maps", "peaks")}
    return fields | {
        "tensor": plain(view.tensor),
        "shape": view.maps.shape[1:],
        "worst": [[at, *map(_number, rest)] for at, *rest in view.worst],
        "bytes": width,
        "packed": _packed(values, width),
        "offsets": _packed(view.offsets.ravel().astype(np.float32), 4),
    }


def _packed(values: Array, width: int) -> str:
    """The highest `width` bytes of each float32. All first bytes go first, as they compress well."""
    with np.errstate(over="ignore"):
        rounded = values * np.float32(1 + 2**-9) if width == 2 else values
    words = np.where(np.isnan(rounded), np.float32("nan"), rounded).astype(">f4")
    return base64.b64encode(zlib.compress(words.view(np.uint8).reshape(-1, 4).T[:width].tobytes())).decode()
