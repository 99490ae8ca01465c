"""The catalogue of dump formats, which is this folder: each file defines one `FORMAT`, a `DumpFormat`.

A file here is offered by `--dump-format` under its own name, with dashes for underscores. The files in `read_only/`
are not. Listing the names imports none of the files, as the command line does that at every start.
"""

import functools
import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from layertap.dumps.dump_format import DumpFormat

# Only the order in `--help`. Any other format follows these, by name.
_SHOWN_FIRST = ("capture", "armnn", "android", "one-v1", "h5", "raw", "polygraphy")


def _modules(subfolder: str = "") -> list[str]:
    files = [name for folder in __path__ for name in os.listdir(os.path.join(folder, subfolder))]
    return sorted(name.removesuffix(".py") for name in files if name.endswith(".py") and name[0] not in "_.")


def _place(name: str) -> int:
    return _SHOWN_FIRST.index(name) if name in _SHOWN_FIRST else len(_SHOWN_FIRST)


#: The names of the formats that can be written.
FORMATS = tuple(sorted((module.replace("_", "-") for module in _modules()), key=_place))


def format_named(name: str) -> "DumpFormat":
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").FORMAT


@functools.cache
def readable_formats() -> list["DumpFormat"]:
    """Every format, in the order in which they are asked whether a file is theirs."""
    names = [*FORMATS, *(f"read_only.{module}" for module in _modules("read_only"))]
    return sorted(map(format_named, names), key=lambda format: format.evidence)
