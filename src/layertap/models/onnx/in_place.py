"""Reading a large ONNX file without copying its weights: each becomes external data that lies in the file itself."""

from collections.abc import Iterator
from typing import Any

from layertap.models.damage import Damaged
from layertap.models.onnx.library import records

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
#: The bytes of a value, by the kind in its tag.
_FIXED_SIZES = {1: 8, 5: 4}
_WORTH_IT = 2**12
#: The location that stands for the model's own file, whatever its name.
OWN_FILE = "<this file>"


def _number(content: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(content):
            break
        value, at = value | (content[at] & 127) << shift, at + 1
        if content[at - 1] < 128:
            return value, at
    raise Damaged("a number never ends")


def _split(content: memoryview, at: int, end: int, field: int) -> tuple[bytes, list[tuple[int, int]]]:
    """A message without this field, and where each of the field's values lies."""
    rest, spans = [], []
    for number, start, value, stop in _fields(content, at, end):
        if number == field:
            spans.append((value, stop))
        else:
            rest.append(content[start:stop])
    return b"".join(rest), spans


def _fields(content: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    while at < end:
        tag, value = _number(content, at)
        if tag & 7 == 2:
            length, value = _number(content, value)
            stop = value + length
        elif tag & 7 == 0:
            _, stop = _number(content, value)
        elif tag & 7 in _FIXED_SIZES:
            stop = value + _FIXED_SIZES[tag & 7]
        else:
            raise Damaged("a record is of no known kind")
        if stop > end:
            raise Damaged("a record runs past its end")
        yield tag >> 3, at, value, stop
        at = stop


def parse(content: memoryview) -> Any:
    rest, graphs = _split(content, 0, len(content), _GRAPH)
    model = records.ModelProto.FromString(rest)
    for graph in graphs:
        rest, tensors = _split(content, *graph, _INITIALIZER)
        model.graph.MergeFromString(rest)
        for start, end in tensors:
            rest, data = _split(content, start, end, _RAW_DATA)
            tensor, small = model.graph.initializer.add(), not data or end - start < _WORTH_IT
            tensor.MergeFromString(bytes(content[start:end]) if small else rest)
            if not small:
                place(tensor, OWN_FILE, data[-1][0], data[-1][1] - data[-1][0])
    return model


def place(tensor: Any, location: str, offset: int, length: int) -> None:
    tensor.data_location = records.TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
