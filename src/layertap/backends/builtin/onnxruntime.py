"""ONNX Runtime, with its default optimizations unless told otherwise."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import tempfile
from typing import Any

from layertap.backends.plugin import Adapter, BadOption, Entry
from layertap.backends.worker.entry import Internals

_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_ERRORS_ONLY = 3
# A node's operator is its field 4: this tag, the length, and the name.
_INTEGER_KERNEL = (
    rb"\x22([\x01-\x30])(?=((?:QLinear|QGemm|ConvInteger|MatMulInteger|DynamicQuantizeMatMul|MatMulNBits)\w*))"
)

_REPRODUCER = """\
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort


def run(path, inputs):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
    options.intra_op_num_threads = {threads}{entries}
    return ort.InferenceSession(path, options, {providers}).run(None, dict(zip(INPUTS, inputs)))
"""


@functools.lru_cache(None)
def _runtime() -> Any:
    # It reads this as it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class OnnxRuntime(Adapter):
    @staticmethod
    def version() -> str:
        return str(_runtime().__version__)

    def load(self) -> None:
        self.threads = self.whole_number("num_threads", 1)
        self.level = self.options.pop("level", "all")
        if self.level not in _LEVELS:
            raise BadOption(f"The backend option level must be one of {', '.join(_LEVELS)}, not {self.level!r}.")
        self.arena = self.options.pop("arena", "on")
        if self.arena not in ("on", "off"):
            raise BadOption(f"The backend option arena must be on or off, not {self.arena!r}.")
        self.providers = [_provider(name) for name in self.options.pop("providers", "CPU").split(",")]
        self.entries = {key: self.options.pop(key) for key in list(self.options) if "." in key}
        self.refuse_other_options(
            "level, providers, num_threads, arena, and its own configuration keys, such as session.x64quantprecision"
        )
        self.optimized: bytes | None = None
        session = self._session_that_saves(self.facts["scratch"]) if self.facts["keep_optimized"] else None
        self.inference = session or _runtime().InferenceSession(self.model, self._settings(), self.providers)
        self.inference.disable_fallback()

    def _settings(self) -> Any:
        settings = _runtime().SessionOptions()
        settings.log_severity_level = _ERRORS_ONLY
        settings.intra_op_num_threads = self.threads
        settings.graph_optimization_level = getattr(_runtime().GraphOptimizationLevel, _LEVELS[self.level])
        settings.enable_cpu_mem_arena = self.arena == "on"
        for key, value in self.entries.items():
            settings.add_session_config_entry(key, value)
        return settings

    def _session_that_saves(self, scratch: str) -> Any:
        """A session, which leaves its optimized model without the weights in `self.optimized`. None if it can't."""
        if self.providers != ["CPUExecutionProvider"]:
            # Other providers compile parts of the model, which can't be saved.
            return None
        settings = self._settings()
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            settings.optimized_model_filepath = os.path.join(folder, "optimized.onnx")
            settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
            # Where there are no links, the weights are really written.
            with contextlib.suppress(OSError):
                os.symlink(os.devnull, os.path.join(folder, "weights"))
            try:
                session = _runtime().InferenceSession(self.model, settings, self.providers)
            except Exception:  # Its errors share no base. If the model is to blame, a plain load will say so.
                return None
            with open(settings.optimized_model_filepath, "rb") as file:
                self.optimized = file.read()
        return session

    def run(self, inputs: list[Any]) -> list[Any]:
        feeds = {tensor["name"]: values for tensor, values in zip(self.facts["inputs"], inputs)}
        outputs = self.inference.run(None, feeds)
        # A sequence comes as a list, a map as a dict, and text as an array of objects.
        return [values if hasattr(values, "dtype") and not values.dtype.hasobject else None for values in outputs]

    def reset(self) -> None:
        """An ONNX model has no state."""

    def integer_kernels(self) -> int | None:
        if not self.facts["quantized"] or self.optimized is None:
            return None
        return sum(len(name) >= length[0] for length, name in re.findall(_INTEGER_KERNEL, self.optimized))

    def optimized_model(self, scratch: str) -> bytes | None:
        if self.optimized is None:
            self._session_that_saves(scratch)
        return self.optimized


def _provider(name: str) -> str:
    available = _runtime().get_available_providers()
    for provider in available:
        if name.strip().lower() in (provider.lower(), provider.lower().replace("executionprovider", "")):
            return provider
    raise BadOption(f"This ONNX Runtime has no provider {name!r}. It has: {', '.join(available)}.")


def reproducer(options: dict[str, str]) -> str:
    names = options.get("providers", "cpu").split(",")
    wanted = [re.sub("executionprovider$", "", name.strip().lower()) for name in names]
    chosen = f"[p for name in {wanted!r} for p in ort.get_available_providers() if p.lower()[:-17] == name]"
    entries = [
        f"\n    options.add_session_config_entry({key!r}, {value!r})" for key, value in options.items() if "." in key
    ]
    if options.get("arena") == "off":
        entries.append("\n    options.enable_cpu_mem_arena = False")
    return _REPRODUCER.format(
        level=_LEVELS[options.get("level", "all")],
        threads=int(options.get("num_threads", 1)),
        entries="".join(entries),
        providers='["CPUExecutionProvider"]' if wanted == ["cpu"] else chosen,
    )


def _protect_kernels(graph: Any) -> tuple[Any, dict[int, Any]]:
    """This runs in layertap's own process."""
    from layertap.passes.keep_integer_kernels import keep_integer_kernels

    return keep_integer_kernels(graph)


def _survivors(graph: Any, optimized: bytes) -> set[str]:
    """This too runs in layertap's own process."""
    from layertap.models.onnx.survivors import survivors

    return survivors(graph, optimized)


ENTRY = Entry(
    name="onnxruntime",
    summary="ONNX Runtime",
    adapter=OnnxRuntime,
    reproducer=reproducer,
    package="onnxruntime",
    install='pip install ".[onnx]" in the clone',
    formats=("onnx",),
    internals=Internals(
        rank=70,
        protect_kernels=_protect_kernels,
        survivors=_survivors,
        # An arena would keep each piece's memory until the last one is done.
        piece_options={"arena": "off"},
        maps_weights=True,
        prefers_unsigned=True,
    ),
)
