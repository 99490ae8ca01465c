"""Print the two tables of docs/method.md: the share of each allowance that is used, and the smallest fault caught."""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import layertap as lt
from layertap.dialects import dialect
from layertap.dialects.quantized import plain, rounds_data_to_8_bits
from layertap.graph import cut, with_ancestors
from layertap.judging.short_types import holds_values_of
from layertap.probing.probe import Probe, Suspect
from layertap.reference import PRECISIONS
from layertap.report.text import count

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from arithmetics import LAYERS

FAMILIES = {
    "Convolution": "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV Conv ConvTranspose",
    "Matrix product": "FULLY_CONNECTED BATCH_MATMUL MatMul Gemm MatMulNBits",
    "Mean, pool": "MEAN SUM AVERAGE_POOL_2D ReduceMean ReduceSum AveragePool GlobalAveragePool",
    "Add, multiply": "ADD SUB MUL DIV Add Sub Mul Div",
    "Function": "LOGISTIC TANH EXP LOG GELU HARD_SWISH Sigmoid Tanh Erf HardSigmoid BiasGelu FastGelu",
    "Softmax": "SOFTMAX Softmax",
    "Norm": "BatchNormalization LayerNormalization SkipLayerNormalization",
    "Attention": "Attention",
    "Recurrent": "UNIDIRECTIONAL_SEQUENCE_LSTM LSTM",
    "Bilinear resize": "RESIZE_BILINEAR",
    "Move": "RESHAPE PAD TRANSPOSE MAX_POOL_2D Reshape Transpose MaxPool",
}
FAMILY_OF = {operator: family for family, operators in FAMILIES.items() for operator in operators.split()}
IN_BFLOAT16 = ("resnet8_float", "vww_float", "anomaly_float", "dtln_float", "toy_transformer_kv_float")


def runs(shared, modern):
    """Each model with its inputs, a backend and that one's options."""
    corpus = shared / "corpus"
    for path in sorted(corpus.glob("tflite/*")):
        for backend in ("xnnpack", "litert"):
            yield path, corpus / f"feeds/{path.stem}.npz", backend, {}
        if path.stem in IN_BFLOAT16:
            yield path, corpus / f"feeds/{path.stem}.npz", "openvino", {"precision": "bf16"}
    for path in sorted(corpus.glob("onnx/*.onnx")):
        yield path, corpus / f"feeds/{path.stem}.npz", "onnxruntime", {}
    for path in sorted(modern.glob("minilm*.onnx")):
        yield path, modern / "sentence.npz", "onnxruntime", {}


def smallest(is_caught, low, high):
    """By bisection, to within a tenth."""
    if not is_caught(high):
        return np.inf
    while high > 1.1 * low:
        middle = np.sqrt(low * high)
        low, high = (low, middle) if is_caught(middle) else (middle, high)
    return high


def _short(share):
    return f"{share:.1%}" if share >= 1e-3 else f"{share:.0e}".replace("e-0", "e-")


def is_of(kind, values):
    return values.dtype == np.float32 and holds_values_of(PRECISIONS[kind], values)


def smallest_faults(tensor, y, verdict_of):
    """A factor on the whole output, and an offset on one typical element: in steps, or as a share of the RMS."""
    real = tensor.real(y)
    place = np.flatnonzero(real)[np.argsort(np.abs(real[real != 0]))[np.count_nonzero(real) // 2]]
    unit = tensor.quantization.scale.flat[0] if tensor.quantization else np.sqrt(np.mean(real**2))

    # A fault of a kernel that rounds its results to a short type has values of that type too.
    short = next((kind for kind in ("float16", "bfloat16") if is_of(kind, y)), None)

    def stored(values):
        return tensor.stored(PRECISIONS[short].round(values) if short else values)

    def with_offset(size):
        values = real.copy()
        values.flat[place] += unit * size
        return verdict_of(stored(values)) != "ok"

    factor = smallest(lambda size: verdict_of(stored(real * (1 - size))) != "ok", 1e-8, 1)
    if tensor.quantization:
        return _short(factor), count(next(steps for steps in range(1, 256) if with_offset(steps)), "step")
    return _short(factor), _short(smallest(with_offset, 1e-9, 4))


def on_runtimes(shared, modern, scratch):
    groups = defaultdict(list)
    for run in runs(shared, modern):
        path, feeds, backend, options = run
        result, graph = lt.check(path, backend, feeds, backend_options=options), lt.load(path)
        layers = {layer.index: layer for layer in dialect(graph).grouped(graph).operations}
        for row in result.layers:
            if row.subgraph == 0 and row.status == "ok" and not row.hardly_tested and row.elements >= 10:
                layer = layers[row.index]
                family, tensor = FAMILY_OF.get(plain(layer)[0].removeprefix("com.microsoft.")), layer.outputs[0]
                if family and ("float" in tensor.dtype or tensor.quantization) and not row.note:
                    groups[family, arithmetic_of(row, layer)].append((row, run))
    print("| Family | Arithmetic | Layers | Share used | Factor caught | One element caught |\n" + "| --- " * 6 + "|")
    for (family, arithmetic), found in sorted(groups.items()):
        share = max((row.own_error / row.allowance if row.allowance else 0) for row, _ in found)
        row, run = sorted(found, key=lambda pair: pair[0].elements)[len(found) // 2]
        print(f"| {family} | {arithmetic} | {len(found)} | {share:.2f} | {' | '.join(alone(row, run, scratch))} |")


def arithmetic_of(row, layer):
    if rounds_data_to_8_bits(layer) == "always":
        return "dynamic-range"
    return row.arithmetic or layer.outputs[0].dtype.replace("uint8", "int8")


def alone(row, run, scratch):
    """The smallest faults of one layer, cut out with the values that the runtime gave it."""
    path, feeds, backend, options = run
    graph = lt.load(path)
    graph = dialect(graph).grouped(graph)
    layer = next(layer for layer in graph.operations if layer.index == row.index)
    sample = {name: np.load(feeds)[name] for name in graph.named_inputs()}
    settings = lt.OptimizerOptions(model_options={backend: options})
    with lt.Runtime() as runtime, Probe(Suspect(runtime, backend, settings), graph, True) as probe:
        seen = probe.run(sample)
    members = with_ancestors([layer], graph.producers(), seen.__contains__)
    part, tensor = dialect(graph).ungrouped(cut(graph, members, layer.outputs[:1])), layer.outputs[0]

    def verdict_of(y):
        np.savez(scratch / "dump.npz", **{given.name: seen[given] for given in part.inputs}, **{tensor.name: y})
        return lt.check(part, observed=scratch / "dump.npz", bf16=row.arithmetic == "bfloat16").verdict

    return smallest_faults(tensor, seen[tensor], verdict_of)


def in_numpy(scratch):
    print("\n| Layer | Share used | Factor caught | One element caught |\n" + "| --- " * 4 + "|")
    for name, make in LAYERS.items():
        layer = make(np.random.default_rng(0))
        if name.endswith("float32") or name in ("int8 dense", "int8 convolution", "dynamic-range dense"):
            continue
        y = layer.kernel(1.0)
        row = layer.check(y, scratch).layers[0]
        faults = smallest_faults(layer.graph.outputs[0], y, lambda y, layer=layer: layer.check(y, scratch).verdict)
        print(f"| {name} | {row.own_error / row.allowance:.2f} | {' | '.join(faults)} |")


def main():
    top = Path(__file__).resolve().parents[1]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=top.parent / "shared")
    parser.add_argument("--modern", type=Path, default=top / ".modern")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        on_runtimes(arguments.shared, arguments.modern, Path(scratch))
        in_numpy(Path(scratch))


if __name__ == "__main__":
    main()
