"""Real Arm NN's debug mode, under the system Python. Usage: MODEL.tflite INPUT.npy"""

import sys

import numpy as np
import pyarmnn

parser = pyarmnn.ITfLiteParser()
network = parser.CreateNetworkFromBinaryFile(sys.argv[1])
inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
outputs = [parser.GetNetworkOutputBindingInfo(0, name) for name in parser.GetSubgraphOutputTensorNames(0)]
runtime, options = pyarmnn.IRuntime(pyarmnn.CreationOptions()), pyarmnn.OptimizerOptions()
options.m_Debug = True
optimized, _ = pyarmnn.Optimize(network, [pyarmnn.BackendId("CpuRef")], runtime.GetDeviceSpec(), options)
loaded, _ = runtime.LoadNetwork(optimized)
feeds = pyarmnn.make_input_tensors(inputs, [np.load(sys.argv[2])])
runtime.EnqueueWorkload(loaded, feeds, pyarmnn.make_output_tensors(outputs))
