"""For a team's own test suite."""

from typing import Any

import click

from layertap.base.files import PathLike
from layertap.commands.check.command import check
from layertap.commands.diff.command import diff
from layertap.graph import Graph
from layertap.report.terminal.blame import render
from layertap.report.terminal.diff import render as render_diff
from layertap.results.check import CheckResult
from layertap.results.diff import DiffResult

__all__ = ["assert_correct", "assert_same"]


def assert_correct(
    model: PathLike | Graph, backend: str | None = None, inputs: Any = None, **options: Any
) -> CheckResult:
    """`layertap.check`, which raises an `AssertionError` with the report unless every layer was judged and is right."""
    __tracebackhide__ = True
    result = check(model, backend, inputs, **options)
    if result.verdict != "ok":
        raise AssertionError(click.unstyle(render(result)))
    return result


def assert_same(source: Any, converted: PathLike | Graph, inputs: Any = None, **options: Any) -> DiffResult:
    """`layertap.diff`, which raises an `AssertionError` with the report unless the two agree within rounding."""
    __tracebackhide__ = True
    result = diff(source, converted, inputs, **options)
    if result.verdict != "ok":
        raise AssertionError(click.unstyle(render_diff(result)))
    return result
