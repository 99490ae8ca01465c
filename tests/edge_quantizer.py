"""Runs under the Python that has ai-edge-quantizer: FLOAT.tflite RECIPE SAMPLES.npy OUT.tflite [PATTERN ...]"""

import sys

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import qtyping, quantizer, recipe

twin, name, samples, output, *kept = sys.argv[1:]
model = flatbuffer_utils.read_model(twin)
if not model.signatureDefs:
    # It calibrates only by way of a signature.
    (first,), (last,) = model.subgraphs[0].inputs, model.subgraphs[0].outputs
    model.signatureDefs = [
        schema.SignatureDefT([schema.TensorMapT(b"x", first)], [schema.TensorMapT(b"y", last)], b"run")
    ]
tool = quantizer.Quantizer(flatbuffer_utils.convert_object_to_bytearray(model), getattr(recipe, name)())
for pattern in kept:
    tool.update_quantization_recipe(pattern, qtyping.TFLOperationName.ALL_SUPPORTED, algorithm_key="no_quantize")
calibration = None
if tool.need_calibration:
    key, fed = model.signatureDefs[0].signatureKey.decode(), model.signatureDefs[0].inputs[0].name.decode()
    calibration = tool.calibrate({key: [{fed: each[None]} for each in np.load(samples)]})
tool.quantize(calibration).export_model(output, overwrite=True)
