"""The three inferences that a sample of `quant` needs, and nothing else. Usage: FLOAT.tflite INT8.tflite N"""

import contextlib
import sys

import numpy as np

import layertap as lt
from layertap.commands.quant.bench import Bench
from layertap.commands.quant.setup import Setup
from layertap.quantization.pairing.pair import Pair

pair = Pair(lt.load(sys.argv[2]), lt.load(sys.argv[1]), "twin")
sample = {name: np.ones(tensor.shape, np.float32) for name, tensor in pair.graph.named_inputs().items()}
with contextlib.ExitStack() as stack:
    bench = Bench(pair, *Setup("xnnpack", {}, None, 60).suspects("tflite", stack), stack)
    for _ in range(int(sys.argv[3])):
        bench.run(sample)
