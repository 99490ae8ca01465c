"""A bug of layertap's own is never a finding, a missing cause or a bad file."""

import subprocess
import sys
from pathlib import Path

import pytest

FAULTY_MODEL = Path(__file__).parents[1] / "stored/1/m.tflite"
BUGS = {
    "in a family of mistakes": """
        from layertap.causes.catalogue import family
        family(rank=0)(lambda trial: [][0])
    """,
    "in the exact run's thread": """
        from layertap.judging.exact_run import ExactRun
        ExactRun._advance = lambda *arguments: [][0]
    """,
}


@pytest.mark.parametrize("where", BUGS)
def test_a_bug_exits_with_70_and_its_traceback(where):
    program = [*map(str.strip, BUGS[where].splitlines()), "from layertap.cli import script", "script()"]
    command = [sys.executable, "-c", "\n".join(program), "check", FAULTY_MODEL, "-b", "litert-ref"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 70
    assert "Traceback" in done.stderr and "IndexError" in done.stderr and not done.stdout
