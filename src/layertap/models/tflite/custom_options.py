"""Options of custom operators: a FlexBuffer map by convention, though each operator may choose."""

import struct
from typing import Any

# MediaPipe stores LiteRT's C structure as it lies in memory.
_TRANSPOSE_BIAS = "CUSTOM:Convolution2DTransposeBias"
_PADDINGS = {1: "SAME", 2: "VALID"}


def decode(operator: str, raw: bytes) -> dict[str, Any]:
    """The options by name, or none if the bytes are in a form of the operator's own."""
    from flatbuffers import flexbuffers

    if operator == _TRANSPOSE_BIAS:
        if len(raw) < struct.calcsize("<3i"):
            return {}
        padding, stride_w, stride_h = struct.unpack_from("<3i", raw)
        if padding not in _PADDINGS:
            return {}
        return {"padding": _PADDINGS[padding], "stride_w": stride_w, "stride_h": stride_h}
    try:
        root = flexbuffers.GetRoot(raw)
        return root.Value if root.IsMap and len(root.AsMap) <= len(raw) else {}
    except Exception:  # Arbitrary bytes can fail to be a FlexBuffer in any way.
        return {}


def encode(operator: str, options: dict[str, Any]) -> bytes:
    from flatbuffers import flexbuffers

    if operator == _TRANSPOSE_BIAS:
        padding = {name: code for code, name in _PADDINGS.items()}[options["padding"]]
        return struct.pack("<3i", padding, options["stride_w"], options["stride_h"])
    return bytes(flexbuffers.Dumps(options))
