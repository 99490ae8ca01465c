"""Messages between the two processes: a line of JSON, then the bytes of the arrays that it lists."""

from __future__ import annotations

import json
from typing import IO, Any, Sequence

_MARK = b"layertap "


def send(stream: IO[bytes], message: dict[str, Any], arrays: Sequence[Any] = ()) -> None:
    listed = [None if isinstance(each, bytes) else [each.dtype.str, each.shape] for each in arrays]
    payloads = [each if isinstance(each, bytes) else each.ravel().view("u1").data for each in arrays]
    header = {**message, "arrays": listed, "sizes": [len(each) for each in payloads]}
    stream.write(b"\n" + _MARK + json.dumps(header).encode() + b"\n")
    for payload in payloads:
        stream.write(payload)
    stream.flush()


def receive(stream: Any) -> tuple[dict[str, Any], list[Any]]:
    """Raises EOFError when the other side has gone."""
    line = b""
    # An interpreter may print a banner before the worker has taken over its output.
    while not line.startswith(_MARK):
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
