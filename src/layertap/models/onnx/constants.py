"""ONNX's tensors as constants, wherever their bytes lie."""

import math
import mmap
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.dialects.onnx import TYPE_CODES, TYPES
from layertap.graph import Array, Constant, Tensor, numpy_type
from layertap.graph.pages import release
from layertap.models.damage import Damaged
from layertap.models.onnx.in_place import OWN_FILE, place
from layertap.models.onnx.library import records, whole

_PACKED_BITS = {
    "int4": 4,
    "uint4": 4,
    "int2": 2,
    "uint2": 2,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}


_FIELDS = {"float32": "float_data", "float64": "double_data", "int64": "int64_data"}
_FIELDS |= dict.fromkeys(("int32", "int16", "int8", "uint16", "uint8", "bool"), "int32_data")
#: For each attribute of a Constant node that holds plain values: their type, and the attribute's field.
_PLAIN_VALUES = {
    "value_float": ("float32", "f"),
    "value_floats": ("float32", "floats"),
    "value_int": ("int64", "i"),
    "value_ints": ("int64", "ints"),
    "value_string": ("string", "s"),
    "value_strings": ("string", "strings"),
}
_ALIGNMENT, _SMALL = 4096, 4096
_mapped: weakref.WeakValueDictionary[object, mmap.mmap] = weakref.WeakValueDictionary()


def type_named(code: int) -> str:
    if code not in TYPES:
        raise Damaged(f"a tensor has the unknown type {code}")
    return TYPES[code]


class Stored(Constant):
    """Decoded on first use. External data is a view of its mapped file."""

    def __init__(self, proto: Any, path: Path) -> None:
        if not proto.data_type or proto.data_type not in TYPES or min(proto.dims, default=0) < 0:
            raise Damaged(f"tensor {proto.name!r} has no type, or a negative size")
        self.proto, self._path = proto, path
        self._decoded: Array | None = None
        self.external = _external(proto, path) if proto.data_location == records.TensorProto.EXTERNAL else None

    def read(self) -> Array:
        values = self._decoded
        if values is None:
            try:
                values = self._decode(TYPES[self.proto.data_type])
            except (ValueError, TypeError, OverflowError) as error:
                raise InputError(
                    f"{self._path} is damaged: tensor {self.proto.name!r}: {error}. Export it again."
                ) from None
            self._decoded = values if self.external is None else None
        return np.asarray(values)

    def _decode(self, dtype: str) -> Array:
        proto, kind = self.proto, numpy_type(dtype)
        if dtype in _PACKED_BITS or kind.hasobject:
            return whole().numpy_helper.to_array(Sink().record(self)).astype(kind, copy=False)
        if self.external is not None or proto.HasField("raw_data"):
            values = np.frombuffer(proto.raw_data, kind) if self.external is None else self.external.view(kind)
        elif dtype in _FIELDS:
            values = np.array(getattr(proto, _FIELDS[dtype])).astype(kind)
        else:
            values = whole().numpy_helper.to_array(proto).astype(kind, copy=False)
        return values.reshape(tuple(proto.dims))


class Sink:
    """Where a written model's weights go: inside it, or one after another into the file `location`."""

    def __init__(self, location: str | None = None) -> None:
        self.location, self.parts, self._end = location, list[Any](), 0

    def record(self, stored: Stored) -> Any:
        proto = records.TensorProto()
        proto.CopyFrom(stored.proto)
        return proto if stored.external is None else self.fill(proto, stored.external)

    def fill(self, proto: Any, raw: Array) -> Any:
        if self.location is None or raw.size < _SMALL:
            proto.ClearField("external_data")
            proto.ClearField("data_location")
            proto.raw_data = raw.tobytes()
            release(raw)
        else:
            gap = -self._end % _ALIGNMENT
            place(proto, self.location, self._end + gap, raw.size)
            self.parts += [bytes(gap), raw]
            self._end += gap + raw.size
        return proto


def _map(path: Path) -> mmap.mmap:
    """One mapping for all of a file's tensors: each holds a file descriptor."""
    status = path.stat()
    if (found := _mapped.get(key := (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))) is None:
        with open(path, "rb") as stream:
            found = _mapped[key] = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    return found


def _external(proto: Any, path: Path) -> Array:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location, folder = entries.get("location", ""), path.parent
    if not isinstance(location, str):
        raise Damaged("the name of a data file is not UTF-8")
    location = path.name if location == OWN_FILE else location
    what = f"{path}: the data of {proto.name!r}"
    # A model that is itself a link, as in a download cache, has its data beside its target.
    homes = folder.resolve(), path.resolve().parent
    if (
        "\0" in location
        or Path(location).is_absolute()
        or not any(map((folder / location).resolve().is_relative_to, homes))
    ):
        raise InputError(
            f"{what} is at {location!r}, outside the model's folder. Move it there, and export the model again."
        )
    if not os.path.isfile(folder / location):
        raise InputError(f"{what} is in {location!r}, which is missing. Copy it into the model's folder.")
    dtype = TYPES[proto.data_type]
    size = -(-math.prod(proto.dims) * _PACKED_BITS.get(dtype, 8 * numpy_type(dtype).itemsize) // 8)
    try:
        start = int(entries.get("offset", 0))
        return np.frombuffer(_map(folder / location), np.uint8, size, start) if size > 0 else np.zeros(0, np.uint8)
    except (ValueError, OverflowError, OSError):
        raise InputError(f"{what} needs {size:,} bytes that {location!r} doesn't hold. Copy that file again.") from None


def constant(proto: Any, name: str, path: Path, source: Any = None) -> Tensor:
    return Tensor(name, tuple(proto.dims), type_named(proto.data_type), constant=Stored(proto, path), source=source)


def sparse_constant(proto: Any, name: str, path: Path, source: Any = None) -> Tensor:
    values, indices = (Stored(part, path).read() for part in (proto.values, proto.indices))
    if reason := limits.too_large(proto.dims):
        raise InputError(f"{path}: the sparse tensor {name!r} {reason}. Check a smaller model.")
    try:
        # NumPy checks the file's sizes and indices.
        dense = np.zeros(tuple(proto.dims), values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (ValueError, IndexError, TypeError) as error:
        raise Damaged(f"the sparse tensor {name!r} contradicts itself ({error})") from None
    return Tensor(name, dense.shape, TYPES[proto.values.data_type], constant=Constant(dense), source=source)


def node_constant(node: Any, path: Path) -> Tensor:
    """What a Constant node gives."""
    if len(node.attribute) != 1 or not node.output:
        raise Damaged("a Constant node needs one attribute and an output")
    attribute, name = node.attribute[0], node.output[0]
    if attribute.name == "value":
        return constant(attribute.t, name, path, node)
    if attribute.name == "sparse_value":
        return sparse_constant(attribute.sparse_tensor, name, path, node)
    if attribute.name not in _PLAIN_VALUES:
        raise Damaged(f"the Constant node of {name!r} has the unknown attribute {attribute.name!r}")
    dtype, field = _PLAIN_VALUES[attribute.name]
    values = np.array(getattr(attribute, field), numpy_type(dtype))
    return Tensor(name, values.shape, dtype, constant=Constant(values), source=node)


def to_proto(tensor: Tensor, sink: Sink) -> Any:
    code = TYPE_CODES[tensor.dtype]
    if isinstance(tensor.constant, Stored):
        proto = sink.record(tensor.constant)
    elif tensor.dtype in _PACKED_BITS or not tensor.is_numeric:
        own = whole().helper.tensor_dtype_to_np_dtype(code)
        proto = whole().numpy_helper.from_array(np.asarray(tensor.data).astype(own, copy=False))
    else:
        values = np.asarray(tensor.data, numpy_type(tensor.dtype))
        proto = sink.fill(records.TensorProto(dims=values.shape, data_type=code), values.ravel().view(np.uint8))
    proto.name = tensor.name
    return proto
