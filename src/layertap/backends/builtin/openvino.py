"""OpenVINO, for ONNX and TFLite models, at its default precision."""

from __future__ import annotations

import functools
import sys
from typing import Any

from layertap.backends.plugin import Adapter, BadOption, Entry
from layertap.backends.worker.entry import Internals

_REPRODUCER = """\
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None  # no telemetry
import openvino


def run(path, inputs):
    model = openvino.Core().compile_model(path, {device!r}, {properties!r})
    results = model(dict(zip(INPUTS, inputs)))
    return [results[name] for name in OUTPUTS]
"""


def _runtime() -> Any:
    # Importing openvino would load its model converter, and with that its telemetry.
    for module in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    import openvino

    return openvino


@functools.lru_cache(None)
def _core() -> Any:
    return _runtime().Core()


class OpenVino(Adapter):
    @staticmethod
    def version() -> str:
        return str(_runtime().__version__).split("-")[0]

    def load(self) -> None:
        core = _core()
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
            device in present for present in core.available_devices
        ):
            raise BadOption(f"OpenVINO has no device {device!r}. It has: {', '.join(core.available_devices)}.")
        self.compiled = core.compile_model(core.read_model(self.model), device, properties)
        self.request = self.compiled.create_infer_request()

    @staticmethod
    def _ports(ports: list[Any], wanted: list[dict[str, Any]]) -> list[Any]:
        """By name where it kept the names: it may drop an unused input, and reorder a TFLite model's ports."""
        named = {name: port for port in ports for name in port.get_names()}
        if all(tensor["name"] in named for tensor in wanted) or len(ports) != len(wanted):
            return [named.get(tensor["name"]) for tensor in wanted]
        return list(ports)

    def run(self, inputs: list[Any]) -> list[Any]:
        import numpy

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


def reproducer(options: dict[str, str]) -> str:
    properties = {
        "INFERENCE_PRECISION_HINT" if key == "precision" else key: value
        for key, value in options.items()
        if key not in ("device", "num_threads")
    }
    return _REPRODUCER.format(device=options.get("device", "CPU"), properties=properties)


ENTRY = Entry(
    name="openvino",
    summary="OpenVINO",
    adapter=OpenVino,
    reproducer=reproducer,
    package="openvino",
    install='pip install ".[openvino]" in the clone',
    formats=("tflite", "onnx"),
    needs_file=True,
    internals=Internals(rank=80),
)
