"""The dump formats by name, with their usual file endings."""

import os

from layertap.base.files import PathLike

FORMATS = {
    "capture": ".npz",
    "armnn": ".log",
    "android": "",
    "one-v1": ".bin",
    "h5": ".h5",
    "raw": "",
    "polygraphy": ".json",
}


def format_of(path: PathLike) -> str:
    """The format that a path's ending asks for; a capture if it asks for none."""
    suffix = os.path.splitext(path)[1].lower().replace(".hdf5", ".h5")
    return next((name for name, ending in FORMATS.items() if ending and ending == suffix), "capture")
