"""Arm NN, through its TFLite parser and PyArmNN."""

from __future__ import annotations

import os
import re
import tempfile
from typing import Any

from layertap.backends.plugin import Adapter, BadOption, Entry
from layertap.backends.worker.entry import Alternative, Internals

_NODE = re.compile(r"LayerName : (.*?)\\lLayerType : (\w+)(?:\\lBackendID : (\w+))?")
_OPERATOR_INDEX = re.compile(r":\d+:(\d+)")
_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3}

_REPRODUCER = """\
import pyarmnn as ann


def run(path, inputs):
    parser = ann.ITfLiteParser()
    network = parser.CreateNetworkFromBinaryFile(path)
    sources = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
    targets = [parser.GetNetworkOutputBindingInfo(0, name) for name in parser.GetSubgraphOutputTensorNames(0)]
    runtime, options = ann.IRuntime(ann.CreationOptions()), ann.OptimizerOptions()
    options.m_ReduceFp32ToFp16 = {fp16}
    backends = [ann.BackendId(name) for name in {compute!r}]
    optimized, _ = ann.Optimize(network, backends, runtime.GetDeviceSpec(), options)
    outputs = ann.make_output_tensors(targets)
    runtime.EnqueueWorkload(runtime.LoadNetwork(optimized)[0], ann.make_input_tensors(sources, inputs), outputs)
    results = zip(ann.workload_tensors_to_ndarray(outputs), targets)
    return [values.reshape(tuple(info.GetShape())).copy() for values, (_, info) in results]
"""


class ArmNN(Adapter):
    @staticmethod
    def version() -> str:
        import pyarmnn

        return str(pyarmnn.__version__)

    def load(self) -> None:
        import pyarmnn

        compute = self.compute = self.options.pop("compute", "CpuRef").split(",")
        settings = pyarmnn.OptimizerOptions()
        settings.m_ReduceFp32ToFp16 = self._switch("fp16")
        self.refuse_other_options("compute (such as CpuAcc,CpuRef) and fp16")
        parser = pyarmnn.ITfLiteParser()
        network = parser.CreateNetworkFromBinaryFile(self.model)
        self.inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
        names = list(parser.GetSubgraphOutputTensorNames(0))
        if len(set(names)) < len({tensor["name"] for tensor in self.facts["outputs"]}):
            raise ValueError("Arm NN finds outputs by name, and several tensors have the same one")
        self.outputs = [parser.GetNetworkOutputBindingInfo(0, name) for name in names]
        self.runtime = pyarmnn.IRuntime(pyarmnn.CreationOptions())
        backends = [pyarmnn.BackendId(name) for name in compute]
        optimized, self.messages = pyarmnn.Optimize(network, backends, self.runtime.GetDeviceSpec(), settings)
        self.workloads = self._workloads(optimized)
        self.id, _ = self.runtime.LoadNetwork(optimized)
        if self.facts["timed"]:
            self.runtime.GetProfiler(self.id).EnableProfiling(True)

    def _switch(self, option: str) -> bool:
        value = self.options.pop(option, "0").lower()
        if value not in ("0", "1", "false", "true"):
            raise BadOption(f"The backend option {option} must be true or false, not {value!r}.")
        return value in ("1", "true")

    def _workloads(self, optimized: Any) -> list[tuple[int | None, str]]:
        """The operator and backend of each of Arm NN's layers. Its profiler lists them in the order of its graph."""
        with tempfile.NamedTemporaryFile("r", errors="replace", dir=self.facts["scratch"], suffix=".dot") as file:
            optimized.SerializeToDot(os.fspath(file.name))
            nodes = [node for node in _NODE.findall(file.read()) if node[1] not in ("Input", "Output")]
        operators = (_OPERATOR_INDEX.findall(name) for name, _, _ in nodes)
        return [(int(found[-1]) if found else None, node[2]) for found, node in zip(operators, nodes)]

    def placement(self) -> dict[str, Any] | None:
        if self.compute == ["CpuRef"]:
            return None
        first, present = self.compute[0], sorted(map(str, self.runtime.GetDeviceSpec().GetSupportedBackends()))
        # An operator's first layer is its kernel, and a later one its activation.
        by_operator = dict(reversed(self.workloads))
        ran_on = [by_operator.get(position) for position in range(self.facts["operations"])]
        if first in present:
            reason = "\n".join(dict.fromkeys(" ".join(message.split()) for message in self.messages[:4]))
        else:
            reason = f"This Arm NN has no {first}, only {', '.join(present)}."
        taken = ran_on.count(first)
        return {"first": first, "was_asked": True, "taken": taken, "ran_on": ran_on, "reason": reason or None}

    def run(self, inputs: list[Any]) -> list[Any]:
        import pyarmnn

        for (_, info), values in zip(self.inputs, inputs):
            if info.GetNumElements() != values.size:
                raise ValueError("Arm NN runs a model only at the input shapes that its file declares")
        outputs = pyarmnn.make_output_tensors(self.outputs)
        self.runtime.EnqueueWorkload(self.id, pyarmnn.make_input_tensors(self.inputs, inputs), outputs)
        results = pyarmnn.workload_tensors_to_ndarray(outputs)
        return [values.reshape(tuple(info.GetShape())).copy() for values, (_, info) in zip(results, self.outputs)]

    def reset(self) -> None:
        """Arm NN keeps no state."""

    def layer_seconds(self) -> list[float] | None:
        if not self.facts["timed"]:
            return None
        import json

        profiler = self.runtime.GetProfiler(self.id)
        inference = _child(json.loads(profiler.as_json())["ArmNN"], "inference_measurements")
        events = [event for key, event in _child(inference, "Execute").items() if "Workload_Execute" in key]
        if len(events) != len(self.workloads):
            return None
        seconds = [0.0] * self.facts["operations"]
        for event, (operator, _) in zip(events, self.workloads):
            if operator is not None and operator < len(seconds):
                clock = _child(event, "Wall clock time_")
                seconds[operator] += clock["raw"][-1] * _MICROSECONDS[clock["unit"]] / 1e6
        return seconds


def _child(event: dict[str, Any], prefix: str) -> Any:
    return next(value for key, value in event.items() if key.startswith(prefix))


def reproducer(options: dict[str, str]) -> str:
    fp16 = options.get("fp16", "").lower() in ("1", "true")
    return _REPRODUCER.format(fp16=fp16, compute=options.get("compute", "CpuRef").split(","))


def _alternatives(options: dict[str, str]) -> list[Alternative]:
    in_float32 = [Alternative((("fp16", "false"),))] * (options.get("fp16", "0").lower() in ("1", "true"))
    on_reference = Alternative((("compute", "CpuRef"),), code="pyarmnn.BackendId('CpuRef')")
    return in_float32 + [on_reference] * (options.get("compute", "CpuRef") != "CpuRef")


ENTRY = Entry(
    name="armnn",
    summary="Arm NN",
    adapter=ArmNN,
    reproducer=reproducer,
    package="pyarmnn",
    install="apt install python3-pyarmnn libarmnn-cpuref-backend22",
    resizes=False,
    needs_file=True,
    internals=Internals(rank=50, system_python=("pyarmnn", "/usr/bin/python3"), alternatives=_alternatives),
)
