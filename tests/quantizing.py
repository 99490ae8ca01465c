"""Quantized models from the real quantizers, faults to plant in them, and their loss by the runtime alone."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import layertap as lt
from layertap.graph import Constant

HERE = Path(__file__).resolve().parent


def quantized_by_onnx_runtime(twin, path, samples, form="QDQ", activations="QInt8", **options):
    tools = pytest.importorskip("onnxruntime.quantization")

    class Reader(tools.CalibrationDataReader):
        left = iter(samples)

        def get_next(self):
            return next(self.left, None)

    kind = tools.QuantType[activations]
    tools.quantize_static(twin, path, Reader(), tools.QuantFormat[form], activation_type=kind, **options)
    return path


def quantized_by_edge_quantizer(twin, path, rows, recipe="static_wi8_ai8", kept=()):
    python = HERE.parent / ".venv-quantizer/bin/python"
    if not python.exists():
        pytest.skip("needs ai-edge-quantizer in .venv-quantizer; see .ci/run")
    np.save(samples := path.with_suffix(".npy"), rows)
    subprocess.run([python, HERE / "edge_quantizer.py", twin, recipe, samples, path, *kept], check=True)
    return path


def samples_of(arrays):
    """One for each row."""
    return [{name: arrays[name][row : row + 1] for name in arrays} for row in range(len(next(iter(arrays.values()))))]


def first_output(path, samples, entries=()):
    """In real values, for all samples, with no code of layertap's."""
    if path.suffix == ".onnx":
        runtime = pytest.importorskip("onnxruntime")
        options = runtime.SessionOptions()
        for key in entries:
            options.add_session_config_entry(key, entries[key])
        session = runtime.InferenceSession(path, options)
        return np.array([session.run(None, sample)[0] for sample in samples], np.float64)
    interpreter, found = Interpreter(str(path)), []
    interpreter.allocate_tensors()
    (given,), (result, *_) = interpreter.get_input_details(), interpreter.get_output_details()
    for (values,) in (sample.values() for sample in samples):
        scale, zero = given["quantization"]
        if scale:
            ends = np.iinfo(given["dtype"])
            values = np.clip(np.rint(values / scale) + zero, ends.min, ends.max)
        interpreter.set_tensor(given["index"], values.astype(given["dtype"]))
        interpreter.invoke()
        scale, zero = result["quantization"]
        found.append((interpreter.get_tensor(result["index"]).astype(np.float64) - zero) * (scale or 1))
    return np.array(found)


def sqnr_db(path, twin, samples, entries=()):
    exact = first_output(twin, samples)
    return 10 * np.log10(np.sum(exact**2) / np.sum((first_output(path, samples, entries) - exact) ** 2))


def swap(layer, slot, values, quantization):
    old = layer.inputs[slot]
    new = replace(old, quantization=quantization, source=None)
    layer.inputs[slot] = replace(new, constant=Constant(new.stored(values)))


def meaning(tensor):
    return tensor.real(tensor.data)


def rescale_bias(layer, factor=1):
    scale = layer.inputs[0].quantization.scale * layer.inputs[1].quantization.scale
    swap(layer, 2, meaning(layer.inputs[2]) * factor, lt.Quantization(scale))


def plant(graph, layer, kind):
    if kind == "bias":
        rescale_bias(layer, 8)
    elif kind == "weights":
        weights = meaning(layer.inputs[1])
        swap(layer, 1, weights, lt.Quantization(np.abs(weights).max()))
        rescale_bias(layer)
    else:
        old = layer.outputs[0]
        scale = old.quantization.scale * {"clipping": 0.04, "coarse": 100}[kind]
        new = layer.outputs[0] = replace(
            old, quantization=lt.Quantization(scale, old.quantization.zero_point), source=None
        )
        graph.replace_uses({old: new})
        for reader in graph.consumers()[new]:
            if len(reader.inputs) == 3:
                rescale_bias(reader)
