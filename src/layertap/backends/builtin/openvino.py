"""OpenVINO, for ONNX and TFLite models, at its default precision."""

from __future__ import annotations

import functools
import sys
from typing import Any

from layertap.backends.plugin import Adapter, BadOption, Entry
from layertap.backends.worker.entry import Alternative, Internals

_SHARERS = ("AUTO", "HETERO")
#: The operators that take most of a model's time, and the types of the nodes that they become.
_TFLITE_KINDS = (
    ("CONV_2D DEPTHWISE_CONV_2D", "Convolution GroupConvolution"),
    ("TRANSPOSE_CONV", "ConvolutionBackpropData"),
    ("FULLY_CONNECTED BATCH_MATMUL", "MatMul"),
    ("MAX_POOL_2D AVERAGE_POOL_2D", "MaxPool AvgPool"),
    ("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "Interpolate"),
    ("SOFTMAX", "Softmax"),
)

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


def _listed(device: str) -> list[str]:
    """The devices that a name such as `AUTO:GPU,CPU` asks for, best first."""
    head, _, rest = device.partition(":")
    return [name for name in rest.split(",") if name and name[0] != "-"] if head in _SHARERS else [device]


def _is_same(asked: str, present: str) -> bool:
    """`GPU` stands for any of `GPU.0` and `GPU.1`, and a lone one has no number."""
    return asked in (present, present.split(".")[0], f"{present}.0")


def _is_present(device: str) -> bool:
    return any(_is_same(device, present) for present in _core().available_devices)


class OpenVino(Adapter):
    @staticmethod
    def version() -> str:
        return str(_runtime().__version__).split("-")[0]

    def load(self) -> None:
        core = _core()
        self.device, properties = self.settings()
        # AUTO and HETERO are ways to share a model out. They settle for whichever of their devices there are.
        if self.device.split(":")[0] not in _SHARERS and not _is_present(self.device):
            raise BadOption(f"OpenVINO has no device {self.device!r}. It has: {', '.join(core.available_devices)}.")
        if self.facts["timed"]:
            properties["PERF_COUNT"] = True
        model = core.read_model(self.model)
        self.compiled = core.compile_model(model, self.device, properties)
        self.request = self.compiled.create_infer_request()
        self.timed_as = self._timed_nodes(model) if self.facts["timed"] else None

    def settings(self) -> tuple[str, dict[str, Any]]:
        """The device and its properties. Only the CPU has a number of threads."""
        device = self.options.pop("device", "CPU")
        properties: dict[str, Any] = {}
        if device == "CPU":
            properties["INFERENCE_NUM_THREADS"] = self.whole_number("num_threads", 1)
        elif "num_threads" in self.options and "CPU" in _listed(device):
            properties["DEVICE_PROPERTIES"] = {"CPU": {"INFERENCE_NUM_THREADS": self.whole_number("num_threads", 1)}}
        elif "num_threads" in self.options:
            raise BadOption(f"num_threads is for OpenVINO's CPU, and not for {device}. Leave it out.")
        if device.split(":")[0] == "AUTO":
            # It would run the first inferences on the CPU, while the device compiles.
            properties["ENABLE_STARTUP_FALLBACK"] = "NO"
        if "precision" in self.options:
            properties["INFERENCE_PRECISION_HINT"] = self.options.pop("precision")
        properties.update({key: self.options.pop(key) for key in list(self.options) if key.isupper()})
        self.refuse_other_options(
            "device, precision (f32, f16 or bf16), num_threads, and its own upper-case properties"
        )
        return device, properties

    def placement(self) -> dict[str, Any] | None:
        if self.device == "CPU":
            return None
        used = self.compiled.get_property("EXECUTION_DEVICES")
        used = [name.strip("()") for name in ([used] if isinstance(used, str) else used)]
        first = next(iter(_listed(self.device)), used[0])
        own = next((name for name in used if _is_same(first, name)), None)
        count, present = self.facts["operations"], ", ".join(_core().available_devices)
        return {
            "first": first,
            "was_asked": bool(_listed(self.device)),
            # Where several devices share it, it doesn't tell how many layers each has.
            "taken": 0 if own is None else count if len(used) == 1 else None,
            "ran_on": [first if own else used[0]] * count if len(used) == 1 else [],
            "reason": None if _is_present(first) else f"OpenVINO has no {first} here, only {present}.",
            "device": own and str(_core().get_property(own, "FULL_DEVICE_NAME")).strip(),
        }

    def _timed_nodes(self, model: Any) -> dict[str, int]:
        """The layer behind each node that it runs. A fused node's time goes to the first of its layers."""
        layers = self.facts["layers"]
        positions = {name: at for at, layer in enumerate(layers) for name in [*layer["outputs"], layer["name"]]}
        # A TFLite model loses its names as it is read, but its nodes are made in the order of its layers.
        nodes = sorted(model.get_ops(), key=lambda node: node.get_instance_id())
        for operators, kinds in _TFLITE_KINDS:
            own = [at for at, layer in enumerate(layers) if layer["operator"] in operators.split()]
            made = [node.get_friendly_name() for node in nodes if node.get_type_name() in kinds.split()]
            positions.update(zip(made, own) if len(made) == len(own) else ())
        found, latest = {}, 0
        for node in self.compiled.get_runtime_model().get_ordered_ops():
            origins = node.get_rt_info()["originalLayersNames"].astype(str).split(",")
            names = (each for name in [node.get_friendly_name(), *origins] for each in (name, name.rpartition("/")[0]))
            # A node that it added, such as a change of layout, counts for the layer before it.
            latest = min((positions[name] for name in names if name in positions), default=latest)
            found[node.get_friendly_name()] = latest
        return found if len(set(found.values())) > 1 or len(layers) == 1 else {}

    def layer_seconds(self) -> list[float] | None:
        if not self.timed_as or not self.facts["operations"]:
            return None
        seconds = [0.0] * self.facts["operations"]
        for node in self.request.profiling_info:
            if node.node_name in self.timed_as:
                seconds[self.timed_as[node.node_name]] += node.real_time.total_seconds()
        return seconds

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
    device, properties = OpenVino("", options, {"backend": "openvino"}).settings()
    return _REPRODUCER.format(device=device, properties=properties)


def _alternatives(options: dict[str, str]) -> list[Alternative]:
    found = []
    if options.get("precision") != "f32":
        found.append(Alternative((("precision", "f32"),), code="config={'INFERENCE_PRECISION_HINT': 'f32'}"))
    if options.get("EXECUTION_MODE_HINT") != "ACCURACY":
        found.append(
            Alternative((("EXECUTION_MODE_HINT", "ACCURACY"),), code="config={'EXECUTION_MODE_HINT': 'ACCURACY'}")
        )
    if options.get("device", "CPU") != "CPU":
        found.append(Alternative(backend="openvino", code="core.compile_model(path, 'CPU')"))
    return found


ENTRY = Entry(
    name="openvino",
    summary="OpenVINO",
    adapter=OpenVino,
    reproducer=reproducer,
    package="openvino",
    install='pip install ".[openvino]" in the clone',
    formats=("tflite", "onnx"),
    needs_file=True,
    internals=Internals(rank=80, infers_shapes=True, times_by_name=True, alternatives=_alternatives),
)
