"""Samsung ONE's runtime, through its C library: its Python interface returns wrong tensors for added outputs."""

from __future__ import annotations

import ctypes
import importlib.util
import os
from importlib import metadata
from typing import Any

import numpy

from .adapter import BaseModel

_TYPES = {0: "float32", 1: "int32", 2: "uint8", 3: "bool", 4: "uint8", 5: "int64", 6: "int8", 7: "int16"}

_package = importlib.util.find_spec("onert")
if _package is None or not _package.submodule_search_locations:
    raise ImportError("No module named 'onert'")
_library = ctypes.CDLL(os.path.join(next(iter(_package.submodule_search_locations)), "native", "libonert.so"))


class _TensorInfo(ctypes.Structure):
    _fields_ = (("dtype", ctypes.c_int32), ("rank", ctypes.c_int32), ("dims", ctypes.c_int32 * 6))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dims[: self.rank])


def version() -> str:
    return metadata.version("onert")


class Model(BaseModel):
    in_place = True
    handle = None

    def __init__(self, model: str | bytes, options: dict[str, str], facts: dict[str, Any]) -> None:
        super().__init__(model, options, facts)
        backends = self.options.pop("backends", "cpu")
        self.refuse_other_options("backends (such as ruy;cpu)")
        self.handle = ctypes.c_void_p()
        _library.nnfw_create_session(ctypes.byref(self.handle))
        self._call("load_model_from_file", os.fsencode(model))
        self._call("set_available_backends", backends.encode())
        self._call("prepare")
        self.inputs = [self._info("input", position) for position in range(len(facts["inputs"]))]
        self.outputs = [self._info("output", position) for position in range(len(facts["outputs"]))]

    def __del__(self) -> None:
        if self.handle:
            _library.nnfw_close_session(self.handle)

    def _call(self, function: str, *arguments: Any) -> None:
        status = getattr(_library, "nnfw_" + function)(self.handle, *arguments)
        if status:
            raise RuntimeError(f"nnfw_{function} failed with status {status}")

    def _info(self, side: str, position: int) -> _TensorInfo:
        info = _TensorInfo()
        self._call(side + "_tensorinfo", position, ctypes.byref(info))
        return info

    def _bind(self, side: str, infos: list[_TensorInfo], arrays: list[Any]) -> None:
        for position, (info, values) in enumerate(zip(infos, arrays)):
            if values.size != numpy.prod(info.shape):
                raise ValueError("onert runs a model only at the shapes that its file declares")
            self._call(
                "set_" + side, position, info.dtype, ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.nbytes)
            )

    def run(self, inputs: list[Any]) -> list[Any]:
        return self.run_into(inputs, [None] * len(self.outputs))

    def run_into(self, inputs: list[Any], targets: list[Any]) -> list[Any]:
        inputs = [numpy.asarray(values, order="C") for values in inputs]
        outputs = [
            numpy.zeros(info.shape, _TYPES[info.dtype]) if own is None else own
            for info, own in zip(self.outputs, targets)
        ]
        self._bind("input", self.inputs, inputs)
        self._bind("output", self.outputs, outputs)
        self._call("run")
        return outputs

    def reset(self) -> None:
        """onert keeps no state between inferences that its interface can reach."""
