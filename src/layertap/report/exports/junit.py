"""A result as JUnit XML, for a CI server: one case for the verdict, and one for each layer or cell of a sweep."""

from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

import click

from layertap.report.sheet import Sheet
from layertap.report.sheets import sheet
from layertap.report.terminal import sweep
from layertap.report.text import number, plain
from layertap.results.sweep import SweepResult

_OUTCOMES = {"fault": "failure", "diverged": "failure", "incomplete": "error", "unchecked": "skipped"}
#: Its name, its status, a message, and lines of detail.
_Case = tuple[str, str, str, list[str]]


def junit(result: Any) -> str:
    """What could not be judged fails the verdict's case, so that it never shows as a pass."""
    if isinstance(result, SweepResult):
        return _suite("sweep", next(sweep.heading(result)), _of_sweep(result))
    drawn = sheet(result)
    return _suite(drawn.command, drawn.heading[0], _of_layers(drawn))


def _of_layers(drawn: Sheet) -> Iterator[_Case]:
    yield "verdict", drawn.verdict, drawn.headline, [*(each.title for each in drawn.findings), *drawn.remarks]
    for node in (each for each in drawn.nodes if each.entry.status and not each.is_source):
        facts = [f"{label}: {text}" for label, text in node.entry.facts.items() if text]
        figures = [f"{name}: {number(each)}" for name, each in zip(drawn.columns, node.entry.values, strict=False)]
        name = f"{node.key} {node.block.operator if node.block else ''} {node.tensor}"
        yield " ".join(name.split()), node.entry.status, [*facts, node.entry.status][0], facts + figures


def _of_sweep(result: SweepResult) -> Iterator[_Case]:
    """A cell whose troubles are all known is skipped, so that only new ones fail."""
    found = [*result.findings, *result.crashes]
    titles = [sweep.described(each)[0] for each in found]
    yield "verdict", result.verdict, click.unstyle(sweep.verdict(result)), [*titles, *sweep.remarks(result, False)]
    for cell in result.table:
        about = [each for each in found if sweep.is_about(each, cell)]
        new = [each for each in about if not each.known]
        status = "ok" if cell.status == "right" else "unchecked"
        if new or (result.interrupted and cell.wrong and not about):
            status = "incomplete" if new and all(each in result.crashes for each in new) else "fault"
        rows = [sweep.described(each) for each in about]
        lines = [
            line
            for title, facts in rows
            for line in (title, *(f"  {key}: {text}" for key, text in facts.items() if text))
        ]
        name = f"{cell.format} {cell.operator} {cell.type}{' in chains' * cell.chained}"
        yield name, status, f"{cell.status}: {sweep.counted(cell)}", lines


def _suite(command: str, heading: str, cases: Iterable[_Case]) -> str:
    suite = ElementTree.Element("testsuite", name=plain(f"layertap {command}: {heading}"))
    for name, status, message, lines in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=f"layertap.{command}", name=plain(name))
        if status in _OUTCOMES:
            ElementTree.SubElement(case, _OUTCOMES[status], message=plain(message)).text = "\n".join(map(plain, lines))
    counts = {"tests": ".", "failures": "./failure", "errors": "./error", "skipped": "./skipped"}
    suite.attrib |= {key: str(sum(case.find(path) is not None for case in suite)) for key, path in counts.items()}
    ElementTree.indent(suite)
    return ElementTree.tostring(suite, "unicode", xml_declaration=True) + "\n"
