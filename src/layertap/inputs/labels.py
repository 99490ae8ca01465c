"""The right class of each sample."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from layertap.base.errors import InputError
from layertap.dumps.numpy_files import map_array
from layertap.graph import Array
from layertap.inputs.archives import arrays_in
from layertap.inputs.kinds import ARCHIVES, kind_of
from layertap.inputs.label_tables import labels_by_name
from layertap.inputs.matcher import locate
from layertap.inputs.samples import Samples
from layertap.inputs.text import read_table


def _from_folders(root: Path, samples: Samples) -> Array:
    """A folder named by a number is that class. Other names count in alphabetical order, as in training."""
    names = sorted(path.name for path in root.iterdir() if path.is_dir() and not path.name.startswith("."))
    numbers = {name: int(name) if all(map(str.isdecimal, names)) else i for i, name in enumerate(names)}
    found = []
    for number in range(samples.available):
        source = Path(os.path.abspath(samples.source(number)))
        folder = os.path.relpath(source, root).split(os.sep)[0]
        if folder not in numbers:
            raise InputError(f"{source} is in no class folder of {root}. Give the same folder as -i and as --labels.")
        found.append(numbers[folder])
    return np.array(found)


def _from_file(path: Path, key: str | None, samples: Samples, classes: int) -> Array:
    kind = kind_of(path)
    if kind in ARCHIVES:
        members = arrays_in(path)
        if key not in members and (key or len(members) != 1):
            raise InputError(f"{path} has these arrays: {', '.join(members)}. Pick the labels with {path}:KEY.")
        return members[key or next(iter(members))]()
    if kind == "npy":
        return np.array(map_array(path))
    named = labels_by_name(path, [samples.source(number) for number in range(len(samples))], classes)
    return read_table(path)[0] if named is None else named


def read_labels(given: Any, samples: Samples, classes: int) -> Array:
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else "The given array"
    if isinstance(given, str | os.PathLike):
        path, key = locate(given)
        given = _from_folders(path, samples) if path.is_dir() else _from_file(path, key, samples, classes)
    labels = np.asarray(given)
    if labels.shape[1:] == (classes,) and labels.dtype.kind in "biuf" and np.allclose(labels.sum(1), 1):
        labels = labels.argmax(1)
    labels = labels.ravel()
    if len(labels) not in (samples.available, len(samples)):
        raise InputError(
            f"{name} has {len(labels)} labels for {samples.available} samples. Give one for each, in order."
        )
    if labels.dtype.kind not in "iuf" or not np.isin(labels, np.arange(classes)).all():
        raise InputError(
            f"{name} has labels that are not among the model's classes. Give numbers from 0 to {classes - 1}."
        )
    return labels
