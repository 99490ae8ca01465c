"""Whatever the operator and the arithmetic, a layer that gives zeros, is shuffled, or has wrong weights is never ok."""

import random
from dataclasses import replace

import numpy as np
import pytest

import layertap as lt
from layertap.dialects import dialect
from layertap.generators.choices import seeded
from layertap.generators.tflite import CASES, Maker
from layertap.graph import Constant
from layertap.report.terminal.check import render

from arithmetics import LAYERS
from helpers import run


def shuffled(values):
    return np.random.default_rng(0).permutation(values.ravel()).reshape(values.shape)


def zeros(tensor, values):
    return tensor.stored(np.zeros(values.shape))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", LAYERS)
def test_each_arithmetic_passes_only_alive(tmp_path, name, seed):
    generator = np.random.default_rng(seed)
    layer = LAYERS[name](generator)
    healthy = layer.kernel(1.0)
    result = layer.check(healthy, tmp_path)
    assert result.verdict == "ok", render(result)
    if "int8" not in name:
        assert result.layers[0].arithmetic == layer.arithmetic
    killed = {
        "zeros": zeros(layer.graph.outputs[0], healthy),
        "shuffled": shuffled(healthy),
        "5% high": layer.kernel(1.05),
        "5% either way": layer.kernel(generator.choice([0.95, 1.05], layer.weights_shape)),
    }
    verdicts = {how: layer.check(y, tmp_path).verdict for how, y in killed.items()}
    assert verdicts["zeros"] == verdicts["shuffled"] == "fault"
    # There the arithmetic's own noise may be as large, so that the layer is left unchecked.
    is_noisy = name in ("dynamic-range dense, with an outlier", "SOFTMAX, bfloat16")
    assert set(verdicts.values()) <= ({"fault", "incomplete"} if is_noisy else {"fault"}), verdicts


def differs_plainly(tensor, a, b):
    """Quantized values that move by a step or two are no kill, and neither is a shuffle of equal values."""
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(np.abs(a * 1.0 - b * 1.0), posinf=0).max(initial=0)
        if tensor.quantization:
            return gap > (4 if a.itemsize == 1 else 2**9)
        return gap > (np.abs(a[np.isfinite(a)]).max(initial=0) / 50 + 1e-3 if tensor.is_float else 0)


def with_weights_off(graph, subject):
    """Through their scales, where they are quantized."""
    damaged = graph.copy()
    layer = damaged.operations[graph.operations.index(subject)]
    for tensor in dialect(layer).weights(layer):
        if old := tensor.quantization:
            scales = lt.Quantization(old.scale * 1.05, old.zero_point, old.axis, old.block)
            layer.rewire({tensor: replace(tensor, quantization=scales)})
        else:
            layer.rewire({tensor: replace(tensor, constant=Constant((tensor.data * 1.05).astype(tensor.data.dtype)))})
    return damaged


def test_no_tflite_operator_passes_killed(tmp_path):
    survivors, kills = [], dict.fromkeys(("zeros", "shuffled", "weights"), 0)
    for operator in sorted(CASES):
        for seed in range(4):
            m = Maker(operator, random.Random(seed).randint)
            outputs, healthy = m.graph.named_outputs(), run(m.graph, "reference", m.feeds)
            killed = {
                "zeros": {name: zeros(outputs[name], y) for name, y in healthy.items()},
                "shuffled": {name: shuffled(y) for name, y in healthy.items()},
                "weights": run(with_weights_off(m.graph, m.subject), "reference", m.feeds),
            }
            for how, results in killed.items():
                first = next(iter(healthy))
                if differs_plainly(outputs[first], healthy[first], results[first]):
                    np.savez(tmp_path / "d.npz", **m.feeds, **{outputs[name].name: y for name, y in results.items()})
                    kills[how] += 1
                    if lt.check(m.graph, observed=tmp_path / "d.npz").verdict == "ok":
                        survivors.append((operator, seed, m.kind, how))
    assert not survivors, str(survivors)
    assert min(kills["zeros"], kills["shuffled"]) > 2 * len(CASES) and kills["weights"] > 50


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_no_fused_onnx_operator_passes_killed(tmp_path, dtype):
    operators = pytest.importorskip("layertap.generators.onnx")
    survivors, kills = [], 0
    for operator in sorted(operators.GENERATORS):
        for seed in range(3):
            node = operators.Node(operator, seeded(seed), dtype)
            (tmp_path / "m.onnx").write_bytes(node.model().proto(node.given_outputs).SerializeToString())
            graph = lt.load(tmp_path / "m.onnx")
            try:
                healthy = run(graph, "reference", node.feeds)
            except lt.RuntimeFailure:
                continue
            name, y = next(iter(healthy.items()))
            tensor, killed = graph.outputs[0], {"zeros": y * 0, "shuffled": shuffled(y)}
            if tensor.is_float:
                killed["5% high"] = y * y.dtype.type(1.05)
            for how, values in killed.items():
                if differs_plainly(tensor, y, values):
                    np.savez(tmp_path / "d.npz", **node.feeds, **(healthy | {name: values}))
                    kills += 1
                    if lt.check(graph, observed=tmp_path / "d.npz").verdict == "ok":
                        survivors.append((operator, seed, how))
    assert not survivors, str(survivors)
    assert kills > 5 * len(operators.GENERATORS)
