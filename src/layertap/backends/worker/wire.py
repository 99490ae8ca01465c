"""Messages between the two processes: a line of JSON, then the bytes of the arrays that it lists."""

from __future__ import annotations

import json
from typing import Any, Sequence

_MARK = b"layertap "


def send(stream: Any, message: dict[str, Any], arrays: Sequence[Any] = ()) -> None:
    listed = [None if isinstance(item, bytes) else [item.dtype.str, item.shape] for item in arrays]
    payloads = [item if isinstance(item, bytes) else item.ravel().view("u1").data for item in arrays]
    header = {**message, "arrays": listed, "sizes": [len(payload) for payload in payloads]}
    stream.write(b"\n" + _MARK + json.dumps(header).encode() + b"\n")
    for payload in payloads:
        stream.write(payload)
    stream.flush()


def receive(stream: Any) -> tuple[dict[str, Any], list[Any]]:
    """Raises EOFError when the other side has gone."""
    line = b""
    # An interpreter may print a banner before the worker has taken over its output.
    while not line.startswith(_MARK + b"{"):
        line = stream.readline()
        if not line.endswith(b"\n"):
            raise EOFError
    message = json.loads(line[len(_MARK) :])
    arrays = []
    for described, size in zip(message.pop("arrays"), message.pop("sizes")):
        if described is None:
            arrays.append(stream.read(size))
            got = len(arrays[-1])
        else:
            import numpy

            arrays.append(numpy.empty(described[1], described[0]))
            got = stream.readinto(arrays[-1].reshape(-1).view("u1").data)
        if got != size:
            raise EOFError
    return message, arrays
