"""Samsung ONE's runtime, through its C library: its Python interface returns wrong tensors for added outputs."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import math
import os
import re
from typing import Any, Iterator, NamedTuple

from layertap.backends.plugin import Adapter, Entry
from layertap.backends.worker.entry import Internals

_TYPES = {0: "float32", 1: "int32", 2: "uint8", 3: "bool", 4: "uint8", 5: "int64", 6: "int8", 7: "int16"}

#: The settings of an nnpackage that bear on results. onert also reads them from the environment.
_SETTING = re.compile(
    r"OP_BACKEND_\w+|EXECUTOR|(NUM|RUY|XNNPACK)_THREADS|FP16_ENABLE|ACL_LAYOUT|CPU_MEMORY_PLANNER|USE_SCHEDULER"
)

_REPRODUCER = """\
import ctypes
import importlib.util
{settings}

def run(path, inputs):
    folder = importlib.util.find_spec("onert").submodule_search_locations[0]
    library, handle = ctypes.CDLL(folder + "/native/libonert.so"), ctypes.c_void_p()
    library.nnfw_create_session(ctypes.byref(handle))

    def call(name, *arguments):
        if getattr(library, "nnfw_" + name)(handle, *arguments):
            raise RuntimeError("nnfw_" + name + " failed")

    call("load_model_from_file", path.encode())
    call("set_available_backends", {backends!r})
    call("prepare")
    outputs, info = [], (ctypes.c_int32 * 8)()  # type, rank, dimensions
    for position in range(len(OUTPUTS)):
        call("output_tensorinfo", position, info)
        outputs.append(np.zeros(info[2 : 2 + info[1]], "f4 i4 u1 ? u1 i8 i1 i2".split()[info[0]]))
    for side, arrays in (("input", inputs), ("output", outputs)):
        for position, values in enumerate(arrays):
            call(side + "_tensorinfo", position, info)
            call("set_" + side, position, info[0], ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.nbytes))
    call("run")
    return outputs
"""


class _TensorInfo(NamedTuple):
    dtype: int
    shape: tuple[int, ...]


@functools.lru_cache(None)
def _library() -> Any:
    import ctypes

    package = importlib.util.find_spec("onert")
    if package is None or not package.submodule_search_locations:
        raise ImportError("No module named 'onert'")
    return ctypes.CDLL(os.path.join(next(iter(package.submodule_search_locations)), "native", "libonert.so"))


def _why_absent(backend: str) -> str | None:
    import ctypes

    name = f"libbackend_{backend}.so"
    packaged = os.path.join(os.path.dirname(_library()._name), "nnfw", "backend", name)
    try:
        ctypes.CDLL(packaged if os.path.exists(packaged) else name)
    except OSError as error:
        return str(error)
    return None


@contextlib.contextmanager
def _in_environment(settings: dict[str, str]) -> Iterator[None]:
    before = {key: os.environ[key] for key in settings if key in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for key in settings:
            del os.environ[key]
        os.environ.update(before)


class Onert(Adapter):
    in_place = True
    handle = None

    @staticmethod
    def version() -> str:
        from importlib import metadata

        _library()
        return metadata.version("onert")

    def load(self) -> None:
        import ctypes

        self.backends = self.options.pop("backends", "cpu")
        self.settings = {key: self.options.pop(key) for key in list(self.options) if _SETTING.fullmatch(key)}
        self.refuse_other_options("backends (such as ruy;cpu), and a package's settings, such as EXECUTOR")
        self.library, self.handle = _library(), ctypes.c_void_p()
        with _in_environment(self.settings):
            self.library.nnfw_create_session(ctypes.byref(self.handle))
            self._call("load_model_from_file", os.fsencode(self.model))
            self._call("set_available_backends", self.backends.encode())
            self._call("prepare")
        self.inputs = [self._info("input", position) for position in range(len(self.facts["inputs"]))]
        self.outputs = [self._info("output", position) for position in range(len(self.facts["outputs"]))]

    def placement(self) -> dict[str, Any] | None:
        """It gives every layer to the first backend whose library loads, unless a setting says otherwise."""
        names = self.backends.split(";")
        if names[0] == "cpu":
            return None
        reasons = {name: _why_absent(name) for name in names}
        count = self.facts["operations"]
        by_setting = any(key.startswith("OP_BACKEND") or key == "USE_SCHEDULER" for key in self.settings)
        runner = self.settings.get("OP_BACKEND_ALLOPS") or next(name for name in names if reasons[name] is None)
        return {
            "first": names[0],
            "was_asked": True,
            "taken": count if reasons[names[0]] is None and names[0] in (runner, *self.settings.values()) else 0,
            "ran_on": [] if by_setting else [runner] * count,
            "reason": reasons[names[0]],
        }

    def __del__(self) -> None:
        if self.handle:
            self.library.nnfw_close_session(self.handle)

    def _call(self, function: str, *arguments: Any) -> None:
        status = getattr(self.library, "nnfw_" + function)(self.handle, *arguments)
        if status:
            raise RuntimeError(f"nnfw_{function} failed with status {status}")

    def _info(self, side: str, position: int) -> _TensorInfo:
        import ctypes

        fields = (ctypes.c_int32 * 8)()
        self._call(side + "_tensorinfo", position, fields)
        dtype, rank, *sizes = fields
        return _TensorInfo(dtype, tuple(sizes[:rank]))

    def _bind(self, side: str, infos: list[_TensorInfo], arrays: list[Any]) -> None:
        import ctypes

        for position, (info, values) in enumerate(zip(infos, arrays)):
            if values.size != math.prod(info.shape):
                raise ValueError("onert runs a model only at the shapes that its file declares")
            self._call(
                "set_" + side, position, info.dtype, ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.nbytes)
            )

    def run(self, inputs: list[Any]) -> list[Any]:
        return self.run_into(inputs, [None] * len(self.outputs))

    def run_into(self, inputs: list[Any], targets: list[Any]) -> list[Any]:
        import numpy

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


def reproducer(options: dict[str, str]) -> str:
    settings = "".join(f"\nos.environ[{key!r}] = {value!r}" for key, value in options.items() if key != "backends")
    return _REPRODUCER.format(backends=options.get("backends", "cpu").encode(), settings=settings and settings + "\n")


def _package_options(settings: dict[str, str]) -> dict[str, str]:
    """Any other setting only makes onert write logs and files."""
    options = {key: value for key, value in settings.items() if _SETTING.fullmatch(key)}
    return {**options, "backends": settings["BACKENDS"]} if "BACKENDS" in settings else options


ENTRY = Entry(
    name="onert",
    summary="Samsung ONE's runtime",
    adapter=Onert,
    reproducer=reproducer,
    package="onert",
    install='pip install ".[one]" in the clone',
    resizes=False,
    needs_file=True,
    internals=Internals(rank=60, reads_circle=True, package_options=_package_options),
)
