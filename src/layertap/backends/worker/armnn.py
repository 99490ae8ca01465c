"""Arm NN, through its TFLite parser and PyArmNN."""

from __future__ import annotations

import json
import os
import re
import tempfile
from typing import Any

import pyarmnn

from .adapter import BadOption, BaseModel

_NODE = re.compile(r"LayerName : (.*?)\\lLayerType : (\w+)")
_OPERATOR_INDEX = re.compile(r":\d+:(\d+)")
_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3}


def version() -> str:
    return str(pyarmnn.__version__)


class Model(BaseModel):
    def __init__(self, model: str | bytes, options: dict[str, str], facts: dict[str, Any]) -> None:
        super().__init__(model, options, facts)
        compute = self.options.pop("compute", "CpuRef").split(",")
        settings = pyarmnn.OptimizerOptions()
        settings.m_ReduceFp32ToFp16 = self._switch("fp16")
        self.refuse_other_options("compute (such as CpuAcc,CpuRef) and fp16")
        parser = pyarmnn.ITfLiteParser()
        network = parser.CreateNetworkFromBinaryFile(model)
        self.inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
        names = list(parser.GetSubgraphOutputTensorNames(0))
        if len(set(names)) < len({each["name"] for each in facts["outputs"]}):
            raise ValueError("Arm NN finds outputs by name, and several tensors have the same one")
        self.outputs = [parser.GetNetworkOutputBindingInfo(0, name) for name in names]
        self.runtime = pyarmnn.IRuntime(pyarmnn.CreationOptions())
        backends = [pyarmnn.BackendId(name) for name in compute]
        optimized, _ = pyarmnn.Optimize(network, backends, self.runtime.GetDeviceSpec(), settings)
        self.workloads = self._workloads(optimized)
        self.id, _ = self.runtime.LoadNetwork(optimized)
        self.profiler: Any = None

    def _switch(self, option: str) -> bool:
        value = self.options.pop(option, "0").lower()
        if value not in ("0", "1", "false", "true"):
            raise BadOption(f"The backend option {option} must be true or false, not {value!r}.")
        return value in ("1", "true")

    def _workloads(self, optimized: Any) -> list[int | None]:
        """The operator behind each of Arm NN's layers. Its profiler lists them in the order of its graph."""
        with tempfile.NamedTemporaryFile("r", errors="replace", dir=self.facts["scratch"], suffix=".dot") as file:
            optimized.SerializeToDot(os.fspath(file.name))
            names = [name for name, kind in _NODE.findall(file.read()) if kind not in ("Input", "Output")]
        return [int(found[-1]) if found else None for found in map(_OPERATOR_INDEX.findall, names)]

    def run(self, inputs: list[Any]) -> list[Any]:
        for (_, info), values in zip(self.inputs, inputs):
            if info.GetNumElements() != values.size:
                raise ValueError("Arm NN runs a model only at the input shapes that its file declares")
        outputs = pyarmnn.make_output_tensors(self.outputs)
        self.runtime.EnqueueWorkload(self.id, pyarmnn.make_input_tensors(self.inputs, inputs), outputs)
        results = pyarmnn.workload_tensors_to_ndarray(outputs)
        return [values.reshape(tuple(info.GetShape())).copy() for values, (_, info) in zip(results, self.outputs)]

    def reset(self) -> None:
        """Arm NN keeps no state."""

    def time_layers(self) -> None:
        self.profiler = self.runtime.GetProfiler(self.id)
        self.profiler.EnableProfiling(True)

    def layer_seconds(self) -> list[float] | None:
        if self.profiler is None:
            return None
        inference = _child(json.loads(self.profiler.as_json())["ArmNN"], "inference_measurements")
        events = [event for key, event in _child(inference, "Execute").items() if "Workload_Execute" in key]
        if len(events) != len(self.workloads):
            return None
        seconds = [0.0] * self.facts["operations"]
        for event, operator in zip(events, self.workloads):
            if operator is not None and operator < len(seconds):
                clock = _child(event, "Wall clock time_")
                seconds[operator] += clock["raw"][-1] * _MICROSECONDS[clock["unit"]] / 1e6
        return seconds


def _child(event: dict[str, Any], prefix: str) -> Any:
    return next(value for key, value in event.items() if key.startswith(prefix))
