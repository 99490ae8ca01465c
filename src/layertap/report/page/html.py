"""A result as one page that works offline."""

import base64
import html
import json
import string
import zlib
from importlib import resources
from typing import Any

import numpy as np

from layertap import __version__
from layertap.judging.maps import View
from layertap.report.exports.json import strict
from layertap.report.sheet import Node, Note, Sheet
from layertap.report.sheets import sheet
from layertap.report.text import plain, short

_SCRIPTS = ("common.js", "graph.js", "plot.js", "table.js", "maps.js", "detail.js", "main.js")
_OPEN_FINDINGS = 4


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def _text(text: str) -> str:
    return html.escape(plain(text))


def page(result: Any) -> str:
    drawn = sheet(result)
    cards = [*map(_card, drawn.findings)]
    findings = "".join(cards[:_OPEN_FINDINGS])
    if rest := cards[_OPEN_FINDINGS:]:
        findings += f"<details><summary>{len(rest)} more</summary><div class=findings>{''.join(rest)}</div></details>"
    library = _asset("dagre.min.js").partition("//# sourceMappingURL")[0]
    return string.Template(_asset("page.html")).substitute(
        command=drawn.command,
        version=__version__,
        verdict=drawn.verdict,
        headline=_text(drawn.headline),
        heading="".join(f"<p>{_text(line.strip().replace(' <- ', ': '))}</p>" for line in drawn.heading),
        findings=findings,
        remarks="".join(f"<li>{_text(line)}</li>" for line in drawn.remarks),
        style=_asset("page.css"),
        # No name can end the script, or open a comment in it.
        data=json.dumps(strict(_data(drawn)), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        library=f"/* dagre\n{_asset('dagre.LICENSE')}*/\n{library}",
        script="\n".join(map(_asset, _SCRIPTS)),
    )


def framed(result: Any) -> str:
    """The page inside a notebook, where it can touch nothing around it."""
    settings = 'title="layertap" sandbox="allow-scripts" style="width:100%;height:900px;border:0"'
    return f'<iframe {settings} srcdoc="{html.escape(page(result))}"></iframe>'


def _card(note: Note) -> str:
    rows = "".join(
        f"<dt>{label[0].upper()}{label[1:]}</dt><dd class='{label}'>{_text(text)}</dd>"
        for label, text in note.rows.items()
        if text
    )
    return f'<article><h2><a href="#{note.key}">{_text(note.title)}</a></h2><dl>{rows}</dl></article>'


def _data(drawn: Sheet) -> dict[str, Any]:
    settings = {key: getattr(drawn, key) for key in ("columns", "colourings", "plot", "logarithmic", "sides")}
    first = drawn.findings[0].key if drawn.findings else None
    return settings | {"marks": [*drawn.marks.items()], "first": first, "nodes": [*map(_node, drawn.nodes)]}


def _node(node: Node) -> dict[str, Any]:
    block, entry = node.block, node.entry
    facts = [(label, plain(text)) for label, text in entry.facts.items() if text]
    data: dict[str, Any] = {"key": node.key, "tensor": plain(node.tensor), "status": entry.status, "after": node.after}
    if block:
        options = ", ".join(f"{name}={value}" for name, value in block.options.items())
        facts += [("Options", short(options, 400))] * bool(options)
        tensors = [
            (side, plain(name), text)
            for side, each in (("In", block.inputs), ("Out", block.outputs))
            for name, text in each.items()
        ]
        data |= {"operator": plain(block.operator), "name": plain(block.name), "tensors": tensors}
        data |= {"index": block.index, "subgraph": block.subgraph}
    values = [*map(_number, entry.values)]
    return data | {
        "values": values,
        "shades": [each and round(each, 3) for each in entry.shades],
        "facts": facts,
        "view": entry.view and _view(entry.view),
    }


def _number(value: Any) -> Any:
    """JSON has no NaN or infinity, and JavaScript reads these words as them."""
    if not isinstance(value, float):
        return value
    return value if np.isfinite(value) else json.dumps(value)


def _view(view: View) -> dict[str, Any]:
    # bfloat16 has float32's range. Its high bytes go first, as they compress well.
    with np.errstate(over="ignore"):
        values = np.concatenate([view.maps.ravel(), view.peaks]) * np.float32(1 + 2**-9)
    packed = np.where(np.isnan(values), np.float32("nan"), values).astype("<f4").view(np.uint8).reshape(-1, 4)[:, :1:-1]
    fields = {key: each for key, each in vars(view).items() if key not in ("maps", "peaks")}
    return fields | {
        "tensor": plain(view.tensor),
        "shape": view.maps.shape[1:],
        "worst": [[at, *map(_number, rest)] for at, *rest in view.worst],
        "packed": base64.b64encode(zlib.compress(packed.T.tobytes())).decode(),
    }
