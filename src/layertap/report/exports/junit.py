"""A result as JUnit XML, for a CI server: one case for the verdict, and one for each layer."""

from typing import Any
from xml.etree import ElementTree

from layertap.report.sheets import sheet
from layertap.report.text import number, plain

_OUTCOMES = {"fault": "failure", "diverged": "failure", "incomplete": "error", "unchecked": "skipped"}


def junit(result: Any) -> str:
    """What could not be judged fails the verdict's case, so that it never shows as a pass."""
    drawn = sheet(result)
    suite = ElementTree.Element("testsuite", name=plain(f"layertap {drawn.command}: {drawn.heading[0]}"))

    def add(name: str, status: str, message: str, lines: list[str]) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=f"layertap.{drawn.command}", name=plain(name))
        if status in _OUTCOMES:
            ElementTree.SubElement(case, _OUTCOMES[status], message=plain(message)).text = "\n".join(map(plain, lines))

    add("verdict", drawn.verdict, drawn.headline, [*(each.title for each in drawn.findings), *drawn.remarks])
    for node in (each for each in drawn.nodes if each.entry.status and not each.is_source):
        facts = [f"{label}: {text}" for label, text in node.entry.facts.items() if text]
        figures = [f"{name}: {number(each)}" for name, each in zip(drawn.columns, node.entry.values, strict=False)]
        name = f"{node.key} {node.block.operator if node.block else ''} {node.tensor}"
        add(" ".join(name.split()), node.entry.status, [*facts, node.entry.status][0], facts + figures)
    counts = {"tests": ".", "failures": "./failure", "errors": "./error", "skipped": "./skipped"}
    suite.attrib |= {key: str(sum(case.find(path) is not None for case in suite)) for key, path in counts.items()}
    ElementTree.indent(suite)
    return ElementTree.tostring(suite, "unicode", xml_declaration=True) + "\n"
