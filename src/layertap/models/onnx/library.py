"""ONNX's records and its type inference, without importing the whole package, which takes longer than a check."""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Sequence
from typing import Any

from layertap.models.damage import Damaged


def _load(*names: str) -> list[Any]:
    """Modules of `onnx` that import nothing else of it.

    Unless the package is there already, it is left in `sys.modules` as a lazy module, which runs when anyone first
    imports or uses it. So a later `import onnx` is whole, and shares these modules.
    """
    if sys.modules.get("onnx") is not None:
        return [importlib.import_module(f"onnx.{name}") for name in names]
    spec = importlib.util.find_spec("onnx")
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError("No module named 'onnx'", name="onnx")
    package = sys.modules["onnx"] = importlib.util.module_from_spec(spec)
    try:
        return [importlib.import_module(f"onnx.{name}") for name in names]
    finally:
        importlib.util.LazyLoader(spec.loader).exec_module(package)


records, native = _load("onnx_ml_pb2", "onnx_cpp2py_export")
_SINGLE = {"FLOAT": "f", "INT": "i", "STRING": "s"}
# In older Pythons, a second thread can find a lazy module half run.
_FIRST_USE = threading.Lock()


def whole() -> Any:
    """For what is rarely needed."""
    with _FIRST_USE:
        import onnx

        # Reading an attribute runs a lazy module.
        onnx.__version__  # noqa: B018
    return onnx


def value_info(name: str, element_type: int, shape: Sequence[int | None] | None) -> Any:
    info = records.ValueInfoProto(name=name)
    info.type.tensor_type.elem_type = element_type
    if shape is not None:
        info.type.tensor_type.shape.SetInParent()
        info.type.tensor_type.shape.dim.extend(records.TensorShapeProto.Dimension(dim_value=size) for size in shape)
    return info


def attribute_value(attribute: Any) -> Any:
    kind = records.AttributeProto.AttributeType.Name(attribute.type)
    if kind in _SINGLE:
        return getattr(attribute, _SINGLE[kind])
    if kind[:-1] in _SINGLE:
        return list(getattr(attribute, kind.lower()))
    helper = whole().helper
    try:
        return helper.get_attribute_value(attribute)
    except ValueError as error:
        raise Damaged(f"attribute {attribute.name!r} has no value ({error})") from None


def option(attribute: Any) -> Any:
    """An attribute as numbers and text. What is neither becomes "..."."""
    value = attribute_value(attribute)
    return tuple(map(_plain, value)) if isinstance(value, list) else _plain(value)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, int | float) else "..."
