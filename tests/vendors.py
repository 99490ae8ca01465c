"""A vendor's NPU, played by ONNX Runtime: its tool quantizes a float model, and the run is dumped as real values."""

import numpy as np
import pytest
from quantizing import quantized_by_onnx_runtime

from helpers import EXACT_INTEGERS
from onnx_models import onnx


def real_values(model, calibration, sample, folder, activations="QInt8", damage=None, **options):
    """Each tensor's real values, under its name in the float model. `damage` edits the quantized model."""
    runtime = pytest.importorskip("onnxruntime")
    path = quantized_by_onnx_runtime(model, folder / "vendor.onnx", calibration, "QDQ", activations, **options)
    quantized, original = onnx.load(path), onnx.load(model).graph
    if damage:
        damage(quantized.graph)
    computed = {name for node in original.node for name in node.output}
    quantizers = {node.output[0]: node.input[0] for node in quantized.graph.node if node.op_type == "QuantizeLinear"}
    taps = {}
    for node in (node for node in quantized.graph.node if node.op_type == "DequantizeLinear"):
        name = next((each for each in (node.output[0], quantizers.get(node.input[0])) if each in computed), None)
        taps |= {name: node.output[0]} if name else {}
    # The layers that the tool left in float, as far as they still make their own tensor.
    left = {name for node in quantized.graph.node if node.op_type != "Constant" for name in node.output}
    taps |= {name: name for name in sorted(left & computed - taps.keys())}
    taps |= {each.name: each.name for each in original.output}
    own = {each.name for each in quantized.graph.output}
    quantized.graph.output.extend(onnx.ValueInfoProto(name=name) for name in taps.values() if name not in own)
    settings = runtime.SessionOptions()
    settings.graph_optimization_level, settings.log_severity_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    settings.add_session_config_entry(*next(iter(EXACT_INTEGERS.items())))
    values = runtime.InferenceSession(quantized.SerializeToString(), settings).run(list(taps.values()), sample)
    np.savez(folder / "dump.npz", **dict(zip(taps, values, strict=True)))
    return folder / "dump.npz"
