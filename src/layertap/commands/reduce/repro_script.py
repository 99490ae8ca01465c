"""The script that goes into a bug report. It needs only NumPy and the runtime."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

#: What the script prints first when the fault is there.
MARK = "FAULT:"

_HEAD = """\
{description}
#
# Exits with 1 while the fault is there, and with 0 once it is gone.
import os
import sys

import numpy as np
{runner}

INPUTS = {inputs!r}
OUTPUTS = {outputs!r}
HERE = os.path.dirname(os.path.abspath(__file__))
MODEL = os.path.join(HERE, {model!r})
inputs = [np.load(os.path.join(HERE, "inputs.npz"))[name] for name in INPUTS]
"""

_WRONG = """\
# The operators' definitions in float64, rounded to the output's type.
expected = np.load(os.path.join(HERE, "expected.npz"))[OUTPUTS[{slot}]]
observed = run(MODEL, inputs)[{slot}]
if np.squeeze(observed).shape != np.squeeze(expected).shape:
    sys.exit(f"{mark} the output has shape {{observed.shape}}, but should have {{expected.shape}}")
observed = observed.reshape(expected.shape)
error = np.abs(observed + 0j - expected)
if expected.dtype.kind in "iu":  # Floats can't tell large neighbours apart.
    error = np.maximum(error, observed != expected)
{test}
print("The fault is gone.")
"""

_BEYOND = """\
TOLERANCE = {tolerance:.6g}  # the most that rounding explains{where_comment}
wrong = ~(error <= TOLERANCE) & (observed != expected) & (expected == expected)
if wrong[{where}].any():
    at = {worst}
    sys.exit(f"{mark} at {{at}} the runtime gives {{observed[at]}}, but should give {{expected[at]}}")"""

_BIASED = """\
share = np.mean(error > 0)
if share > {share:.3g}:
    sys.exit(f"{mark} {{share:.0%}} of the values are not rounded to the nearest")"""

_OVERFLOW = """\
if not (np.abs(observed) < np.finfo(observed.dtype).max).all():
    sys.exit("{mark} the result overflows")"""

_FAILS = """\
if sys.argv[1:] == ["--run"]:
    run(MODEL, inputs)
    sys.exit()
# In a process of its own, so that a crash or a hang can be reported.
import subprocess

try:
    status = subprocess.run([sys.executable, __file__, "--run"], timeout={timeout:g}).returncode
except subprocess.TimeoutExpired:
    sys.exit("{mark} the runtime hangs")
if status:
    sys.exit(f"{mark} the runtime {{'crashes' if status < 0 else 'refuses the model'}}")
print("The model runs.")
"""


@dataclass(frozen=True)
class Script:
    description: str
    runner: str
    model: str
    inputs: Sequence[str]
    outputs: Sequence[str]

    def _head(self) -> str:
        shown = "".join(c if c.isprintable() and c.isascii() else "?" for c in self.description)
        comment = textwrap.fill(shown, 110, initial_indent="# ", subsequent_indent="# ")
        return _HEAD.format(
            description=comment,
            runner=self.runner,
            inputs=list(self.inputs),
            outputs=list(self.outputs),
            model=self.model,
        )

    def _wrong(self, slot: int, test: str) -> str:
        return self._head() + _WRONG.format(slot=slot, test=test, mark=MARK)

    def beyond(self, slot: int, tolerance: float, only_at: tuple[int, ...] | None) -> str:
        """`only_at`: the tolerance holds for that element alone."""
        worst = "tuple(map(int, np.unravel_index(np.where(wrong, error, 0).argmax(), error.shape)))"
        where = {"where": "...", "worst": worst, "where_comment": ""}
        if only_at is not None:
            where = {"where": repr(only_at), "worst": repr(only_at), "where_comment": " at this element"}
        return self._wrong(slot, _BEYOND.format(tolerance=tolerance, mark=MARK, **where))

    def biased(self, slot: int, share: float) -> str:
        return self._wrong(slot, _BIASED.format(share=share, mark=MARK))

    def overflows(self, slot: int) -> str:
        return self._wrong(slot, _OVERFLOW.format(mark=MARK))

    def fails(self, timeout: float) -> str:
        return self._head() + _FAILS.format(timeout=timeout, mark=MARK)
