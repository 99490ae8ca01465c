"""Files that hold several arrays by name."""

import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from layertap.base import limits, textfiles
from layertap.base.errors import InputError
from layertap.dumps import numpy_files
from layertap.dumps.formats import h5, polygraphy
from layertap.graph import Array
from layertap.inputs.kinds import kind_of

_LARGE = 16 << 20


def arrays_in(path: Path) -> dict[str, Callable[[], Array]]:
    """A way to read each array, by its key."""
    match kind_of(path):
        case "h5":
            return {key: functools.partial(np.asarray, values) for key, (values, _) in h5.datasets(path).items()}
        case "json object":
            document = textfiles.read_json(path)
            # Polygraphy saves a list, with an object for each sample.
            samples = document if isinstance(document, list) else [document]
            return {key: functools.partial(_from_json, path, samples, key) for key in samples[0]}
        case "npz":
            with numpy_files.open_zip(path, path) as archive:
                keys = numpy_files.array_members(archive)
            return {key: functools.partial(_from_npz, path, key) for key in keys if key != numpy_files.METADATA}
    raise InputError(f"{path} holds no arrays by name. Leave the :KEY out.")


def _from_json(path: Path, samples: list[Any], key: str) -> Array:
    if not all(isinstance(sample, dict) and key in sample for sample in samples):
        raise InputError(f"{path} has a sample without {key!r}. Give every sample the same names.")
    arrays = [polygraphy.decode(sample[key], path) for sample in samples]
    if len({array.shape for array in arrays}) > 1:
        raise InputError(f"{path} has {key!r} in several shapes. Give a file for each shape.")
    return np.stack(arrays) if len(arrays) > 1 else arrays[0]


def _from_npz(path: Path, key: str) -> Array:
    with numpy_files.open_zip(path, path) as archive:
        member = archive.getinfo(f"{key}.npy")
        limits.check_expansion([member], path, "save it without compression")
        if member.file_size < _LARGE:
            return numpy_files.read_member(archive, member, path)
        # A data set is unpacked to a file that only the mapping keeps, so that its samples stream.
        # Windows would never delete that file.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, numpy_files.reading(path):
            copy = Path(folder, "array.npy")
            with archive.open(member) as source, open(copy, "wb") as target:
                shutil.copyfileobj(source, target)
            return np.load(copy, mmap_mode=None if os.name == "nt" else "r", allow_pickle=False)
