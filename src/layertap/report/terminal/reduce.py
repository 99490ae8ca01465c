"""The result of `reduce`."""

from collections.abc import Iterator

import click

from layertap.base.wording import ranges
from layertap.report.terminal import check as check_terminal
from layertap.report.text import count, plain, short
from layertap.results.reduce import ReduceResult, Reproducer

_FAILURES = {"refused": "is refused", "crashed": "crashes the runtime", "hung": "hangs the runtime"}
_SCRAMBLED = {
    "weights and names": "weights and names are replaced; shapes, scales and the recorded inputs are not",
    "names": "ONLY NAMES are replaced: the fault needs the real weights",
    "nothing": "NOTHING is replaced: the fault doesn't survive it",
}


def render(result: ReduceResult) -> str:
    lines = [check_terminal.render(result.check), ""]
    for reproducer in result.reproducers:
        lines += [*_reproducer(reproducer), ""]
    written = sum(each.folder is not None for each in result.reproducers)
    return "\n".join([*lines, f"Wrote {count(written, 'reproducer')}." if result.reproducers else "Nothing to reduce."])


def _reproducer(made: Reproducer) -> Iterator[str]:
    what = (
        f"the model {_FAILURES[made.kind]}; no wrong result"
        if made.kind in _FAILURES
        else f"wrong result ({made.kind})"
    )
    if made.folder is None:
        subject = f"layer {ranges(made.blamed)}" if made.blamed else "the failure"
        yield f"No reproducer for {subject}: {plain(made.message)}."
        return
    yield f"{click.style(plain(made.folder), bold=True)}: {what}"
    operators = short(" + ".join(made.operators), 90)
    yield f"  model      {count(len(made.layers), 'layer')} ({ranges(made.layers)}): {operators}"
    yield f"  repro.py   exits 1: {short(made.message, 200)}"
    if made.scrambled:
        yield f"  scrambled  {_SCRAMBLED[made.scrambled]}"
