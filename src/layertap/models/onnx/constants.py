"""ONNX's tensors as constants, wherever their bytes lie."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from layertap.dialects.onnx import TYPE_CODES, TYPES
from layertap.errors import InputError
from layertap.graph import Array, Constant, Tensor, numpy_type

_PACKED_BITS = {
    "int4": 4,
    "uint4": 4,
    "int2": 2,
    "uint2": 2,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}


class Stored(Constant):
    """Decoded on first use. External data is a view of its mapped file."""

    def __init__(self, proto: Any, path: Path) -> None:
        self.proto, self._path, self._decoded = proto, path, None
        self._external = _external(proto, path) if proto.data_location == onnx.TensorProto.EXTERNAL else None

    def read(self) -> Array:
        if self._decoded is None:
            dtype = TYPES[self.proto.data_type]
            try:
                if self._external is not None and dtype not in _PACKED_BITS:
                    values = self._external.view(numpy_type(dtype)).reshape(tuple(self.proto.dims))
                else:
                    values = numpy_helper.to_array(self.inline()).astype(numpy_type(dtype), copy=False)
            except (ValueError, TypeError) as error:
                raise InputError(
                    f"{self._path} is damaged: tensor {self.proto.name!r}: {error}. Export it again."
                ) from None
            self._decoded = values  # type: ignore[assignment]
        return np.asarray(self._decoded)

    def inline(self) -> Any:
        """The record, with its data inside."""
        if self._external is None:
            return self.proto
        proto = self.proto
        return onnx.TensorProto(
            name=proto.name, dims=proto.dims, data_type=proto.data_type, raw_data=self._external.tobytes()
        )


def _external(proto: Any, path: Path) -> Array:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location, folder = entries.get("location", ""), path.parent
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
    if not (folder / location).is_file():
        raise InputError(f"{what} is in {location!r}, which is missing. Copy it into the model's folder.")
    dtype = TYPES[proto.data_type]
    size = -(-math.prod(proto.dims) * _PACKED_BITS.get(dtype, 8 * numpy_type(dtype).itemsize) // 8)
    try:
        start = int(entries.get("offset", 0))
        return (
            np.asarray(np.memmap(folder / location, np.uint8, "r", start, (size,))) if size else np.zeros(0, np.uint8)
        )
    except (ValueError, OverflowError, OSError):
        raise InputError(f"{what} needs {size:,} bytes that {location!r} doesn't hold. Copy that file again.") from None


def constant(proto: Any, name: str, path: Path, source: Any = None) -> Tensor:
    return Tensor(name, tuple(proto.dims), TYPES[proto.data_type], constant=Stored(proto, path), source=source)


def sparse_constant(proto: Any, name: str, path: Path, source: Any = None) -> Tensor:
    values, indices = (Stored(each, path).read() for each in (proto.values, proto.indices))
    dense = np.zeros(tuple(proto.dims), values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return Tensor(name, dense.shape, TYPES[proto.values.data_type], constant=Constant(dense), source=source)


def node_constant(node: Any, path: Path) -> Tensor:
    """What a Constant node gives."""
    (attribute,), name = node.attribute, node.output[0]
    if attribute.name in ("value", "sparse_value"):
        return (
            constant(attribute.t, name, path, node)
            if attribute.name == "value"
            else sparse_constant(attribute.sparse_tensor, name, path, node)
        )
    dtype = {"float": "float32", "int": "int64", "string": "string"}[attribute.name.removeprefix("value_").rstrip("s")]
    values = np.array(onnx.helper.get_attribute_value(attribute), numpy_type(dtype))
    return Tensor(name, values.shape, dtype, constant=Constant(values), source=node)


def to_proto(tensor: Tensor, inline: bool) -> Any:
    proto = onnx.TensorProto()
    if isinstance(tensor.constant, Stored):
        proto.CopyFrom(tensor.constant.inline() if inline else tensor.constant.proto)
    else:
        own = onnx.helper.tensor_dtype_to_np_dtype(TYPE_CODES[tensor.dtype])
        proto.CopyFrom(numpy_helper.from_array(np.asarray(tensor.data).astype(own, copy=False)))
    proto.name = tensor.name
    return proto
