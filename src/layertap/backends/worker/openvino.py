"""OpenVINO, for ONNX and TFLite models, at its default precision."""

from __future__ import annotations

import sys
from typing import Any

# Importing openvino would load its model converter, and with that its telemetry.
for _module in ("openvino.tools.ovc", "openvino_telemetry"):
    sys.modules.setdefault(_module, None)  # type: ignore[arg-type]

import numpy  # noqa: E402
import openvino  # noqa: E402

from .adapter import BadOption, BaseModel  # noqa: E402

_core = openvino.Core()


def version() -> str:
    return str(openvino.__version__).split("-")[0]


class Model(BaseModel):
    def __init__(self, model: str | bytes, options: dict[str, str], facts: dict[str, Any]) -> None:
        super().__init__(model, options, facts)
        device = self.options.pop("device", "CPU")
        properties: dict[str, Any] = (
            {"INFERENCE_NUM_THREADS": self.whole_number("num_threads", 1)} if device == "CPU" else {}
        )
        if "precision" in self.options:
            properties["INFERENCE_PRECISION_HINT"] = self.options.pop("precision")
        properties.update({key: self.options.pop(key) for key in list(self.options) if key.isupper()})
        self.refuse_other_options(
            "device, precision (f32, f16 or bf16), num_threads, and its own upper-case properties"
        )
        if device.split(".")[0].split(":")[0] not in ("CPU", "AUTO", "HETERO") and not any(
            device in each for each in _core.available_devices
        ):
            raise BadOption(f"OpenVINO has no device {device!r}. It has: {', '.join(_core.available_devices)}.")
        self.compiled = _core.compile_model(_core.read_model(model), device, properties)
        self.request = self.compiled.create_infer_request()

    @staticmethod
    def _ports(ports: list[Any], wanted: list[dict[str, Any]]) -> list[Any]:
        """By name where it kept the names: it may drop an unused input, and reorder a TFLite model's ports."""
        named = {name: port for port in ports for name in port.get_names()}
        if all(each["name"] in named for each in wanted) or len(ports) != len(wanted):
            return [named.get(each["name"]) for each in wanted]
        return list(ports)

    def run(self, inputs: list[Any]) -> list[Any]:
        ports = self._ports(self.compiled.inputs, self.facts["inputs"])
        results = self.request.infer({port: values for port, values in zip(ports, inputs) if port is not None})
        return [numpy.array(results[port]) for port in self._ports(self.compiled.outputs, self.facts["outputs"])]

    def reset(self) -> None:
        self.request.reset_state()

    def precision(self) -> str | None:
        try:
            hint = self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        except RuntimeError:  # Not every device has the property.
            return None
        return {"f16": "float16", "bf16": "bfloat16"}.get(hint)
