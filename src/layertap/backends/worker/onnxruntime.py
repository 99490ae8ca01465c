"""ONNX Runtime, with its default optimizations unless told otherwise."""

from __future__ import annotations

import os
import re
import tempfile
from typing import Any

# It reads this as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

from .adapter import BadOption, BaseModel

onnxruntime.disable_telemetry_events()

_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_ERRORS_ONLY = 3
# A node's operator is its field 4: this tag, the length, and the name.
_INTEGER_KERNEL = re.compile(
    rb"\x22([\x01-\x30])(?=((?:QLinear|QGemm|ConvInteger|MatMulInteger|DynamicQuantizeMatMul|MatMulNBits)\w*))"
)


def version() -> str:
    return str(onnxruntime.__version__)


class Model(BaseModel):
    def __init__(self, model: str | bytes, options: dict[str, str], facts: dict[str, Any]) -> None:
        super().__init__(model, options, facts)
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = _ERRORS_ONLY
        settings.intra_op_num_threads = self.whole_number("num_threads", 1)
        level = self.options.pop("level", "all")
        if level not in _LEVELS:
            raise BadOption(f"The backend option level must be one of {', '.join(_LEVELS)}, not {level!r}.")
        settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[level])
        providers = [_provider(name) for name in self.options.pop("providers", "CPU").split(",")]
        for key in [key for key in self.options if "." in key]:
            settings.add_session_config_entry(key, self.options.pop(key))
        self.refuse_other_options(
            "level, providers, num_threads, and its own configuration keys, such as session.x64quantprecision"
        )
        self.integer: int | None = None
        if facts["quantized"] and providers == ["CPUExecutionProvider"]:
            with tempfile.TemporaryDirectory(dir=facts["scratch"]) as folder:
                settings.optimized_model_filepath = os.path.join(folder, "optimized.onnx")
                self.inference = onnxruntime.InferenceSession(model, settings, providers)
                with open(settings.optimized_model_filepath, "rb") as file:
                    found = _INTEGER_KERNEL.findall(file.read())
            self.integer = sum(len(name) >= length[0] for length, name in found)
        else:
            self.inference = onnxruntime.InferenceSession(model, settings, providers)
        self.inference.disable_fallback()

    def run(self, inputs: list[Any]) -> list[Any]:
        outputs = self.inference.run(None, {each["name"]: values for each, values in zip(self.facts["inputs"], inputs)})
        if not all(hasattr(each, "dtype") for each in outputs):
            raise TypeError("layertap can't carry an output that is a sequence or a map")
        return outputs

    def reset(self) -> None:
        """An ONNX model has no state."""

    def integer_kernels(self) -> int | None:
        return self.integer


def _provider(name: str) -> str:
    available = onnxruntime.get_available_providers()
    for provider in available:
        if name.strip().lower() in (provider.lower(), provider.lower().replace("executionprovider", "")):
            return provider
    raise BadOption(f"This ONNX Runtime has no provider {name!r}. It has: {', '.join(available)}.")
