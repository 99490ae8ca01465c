"""Polygraphy's saved outputs."""

import base64
import io
import json
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from layertap.dumps.snapshot import Snapshot
from layertap.graph import Array


def _array(values: Array) -> dict[str, Any]:
    content = io.BytesIO()
    np.save(content, values if values.dtype.isbuiltin == 1 else values.astype(np.float32), allow_pickle=False)
    encoded = {"array": base64.b64encode(content.getvalue()).decode(), "polygraphy_class": "ndarray"}
    return {"values": encoded, "polygraphy_class": "LazyArray"}


def write(stream: BinaryIO, snapshots: Iterable[Snapshot]) -> None:
    """Each sample is an iteration."""
    stream.write(b'{"lst": [["layertap", [')
    for position, snapshot in enumerate(snapshots):
        outputs = {entry.name: _array(entry.values) for entry in snapshot.results()}
        iteration = {
            "outputs": outputs,
            "runtime": snapshot.seconds,
            "runner_name": "layertap",
            "polygraphy_class": "IterationResult",
        }
        stream.write((", " * bool(position) + json.dumps(iteration)).encode())
    stream.write(b']]], "polygraphy_class": "RunResults"}')
