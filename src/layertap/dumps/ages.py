"""What the times of a dump's files say about it."""

import itertools
import os
from collections.abc import Collection
from pathlib import Path

#: No device takes this long between two files of one inference, and no copy does.
_LONG_SECONDS = 600


def from_two_runs(files: Collection[Path]) -> str | None:
    """Why the files of one inference seem not to belong together."""
    timed = sorted((os.path.getmtime(path), path.name) for path in files)
    for count, ((older, name), (newer, _)) in enumerate(itertools.pairwise(timed), 1):
        if newer - older > _LONG_SECONDS:
            return (
                f"The folder may be stale: {count} of its {len(timed)} tensors' files, such as {name!r}, are "
                f"{_span(newer - older)} older than the rest. Empty it, and dump again"
            )
    return None


def older_than(files: Collection[Path], model: Path) -> str | None:
    age = os.path.getmtime(model) - max(map(os.path.getmtime, files)) if files and model.is_file() else 0
    return f"The dump is {_span(age)} older than the model's file: it may be stale." if age > _LONG_SECONDS else None


def _span(seconds: float) -> str:
    if seconds < 7200:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.0f} hours" if seconds < 172800 else f"{seconds / 86400:.0f} days"
