"""For a team's own test suite."""

from typing import Any

import click

from layertap.base.files import PathLike
from layertap.commands.check.command import check
from layertap.graph import Graph
from layertap.report.terminal.check import render
from layertap.results.check import CheckResult

__all__ = ["assert_correct"]


def assert_correct(
    model: PathLike | Graph, backend: str | None = None, inputs: Any = None, **options: Any
) -> CheckResult:
    """`layertap.check`, which raises an `AssertionError` with the report unless every layer was judged and is right."""
    __tracebackhide__ = True
    result = check(model, backend, inputs, **options)
    if result.verdict != "ok":
        raise AssertionError(click.unstyle(render(result)))
    return result
