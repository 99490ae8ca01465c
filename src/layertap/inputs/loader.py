"""Samples from the user's own Python generator."""

import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from layertap.base.errors import InputError


def with_loader(inputs: Any, loader: str | None) -> Any:
    """What to gather samples from."""
    if loader and inputs is not None and len(inputs):
        raise InputError("Give inputs with -i or with --loader, not both.")
    return _samples(loader) if loader else inputs


def _samples(given: str) -> Iterator[Any]:
    """`given` is `file.py:function`, or `file.py` for Polygraphy's `load_data`. Its errors are the user's to mend."""
    file, _, function = given.rpartition(":") if ".py:" in given else (given, "", "load_data")
    if not Path(file).is_file():
        raise InputError(f"There is no file {file}. Give the loader as file.py:function.")
    # It may import its neighbours, as it would if it were run.
    sys.path.append(str(Path(file).resolve().parent))
    try:
        found = runpy.run_path(file).get(function)
        if not callable(found):
            raise InputError(f"{file} has no function {function!r}. Give the loader as file.py:function.")
        yield from found()
    except InputError:
        raise
    except Exception as error:
        trace, line = error.__traceback__, ""
        while trace:
            line = f", line {trace.tb_lineno}" if trace.tb_frame.f_code.co_filename == file else line
            trace = trace.tb_next
        raise InputError(f"The loader {file}{line} failed: {type(error).__name__}: {error}. Mend it.") from None
