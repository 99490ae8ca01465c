"""A program for the `command` backend, for any machine that has LiteRT: MODEL INPUTS OUTPUTS.

It reads INPUTS/0.bin, 1.bin and so on, and writes OUTPUTS/0.bin and so on: raw bytes, in the model's order.
"""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter

path, inputs, outputs = sys.argv[1:]
model = Interpreter(path)
model.allocate_tensors()
for position, detail in enumerate(model.get_input_details()):
    model.set_tensor(detail["index"], np.fromfile(f"{inputs}/{position}.bin", detail["dtype"]).reshape(detail["shape"]))
model.invoke()
for position, detail in enumerate(model.get_output_details()):
    model.get_tensor(detail["index"]).tofile(f"{outputs}/{position}.bin")
