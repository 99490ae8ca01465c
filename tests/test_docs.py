"""The manual's lists are those of the product."""

import re
from pathlib import Path

import pytest

from layertap.cli import main
from layertap.reference import operators

from known_faults import FAULTS

ROOT = Path(__file__).resolve().parents[1]


def page(name):
    return (ROOT / "docs" / name).read_text()


@pytest.mark.parametrize("heading", ["TFLite", "ONNX"])
def test_the_operator_list_is_the_references(heading):
    listed = page("operators.md").split(f"## {heading}\n\n")[1].split("\n\n")[1]
    assert re.split(r",\s", listed.strip()) == operators(heading.lower())


def test_every_known_fault_is_listed():
    assert [fault.name for fault in FAULTS if f"`{fault.name}`" not in page("runtime-faults.md")] == []


def test_every_option_is_documented():
    flags = {flag for command in main.commands.values() for option in command.params for flag in option.opts}
    assert {flag for flag in flags if flag.startswith("--") and flag not in page("commands.md")} <= {"--input"}


def test_ci_runs_the_readmes_test_command():
    command = next(line for line in (ROOT / "README.md").read_text().splitlines() if "bin/pytest" in line)
    assert command in (ROOT / ".ci/run").read_text()
