"""What converters get wrong, and what they only do differently, each between two healthy convolutions."""

import re

import numpy as np
import pytest

import layertap as lt
from layertap.report.terminal.diff import render

from helpers import run
from onnx_models import floats, save

HEAD, TAIL = "a = Conv<pads=[1,1,1,1]>(x, w1, b1)", "c = Conv(m, w2) y = Tanh(c)"
WEIGHTS = {"w1": floats(8, 3, 3, 3), "b1": floats(8), "w2": floats(5, 8, 1, 1), "w": floats(8, 8, 3, 3, seed=1)}
NUMBERS = {"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "root": 2**0.5, "tiny": 1e-5, "small": 1e-3}
OTHERS = {name: np.float32(value) for name, value in NUMBERS.items()} | {
    "g": floats(8) + 1,
    "v": floats(8, seed=2) ** 2 + 0.5,
    "mirrored": WEIGHTS["w"][..., ::-1, ::-1],
    "transposed": WEIGHTS["w"].transpose(1, 0, 2, 3),
    "wide": floats(32, 8, 1, 1),
    "halves": np.array([4, 4]),
    "grouped": np.array([1, 2, 4, 8, 8]),
    "regrouped": np.array([1, 4, 2, 8, 8]),
    "image": np.array([1, 8, 8, 8]),
}
NORM = "u = ReduceMean<axes=[-1]>(a) d = Sub(a, u) q = Mul(d, d) r = ReduceMean<axes=[-1]>(q) e = Add(r, {}) "
NORM += "s = Sqrt(e) n = Div(d, s) m = Mul(n, g)"
GELU = "d = Div(a, root) e = Erf(d) p = Add(e, one) q = Mul(a, p) m = Mul(q, half)"
SPLIT = "p, q = Split<axis=1>(a, halves) r = Relu(p) s = Sigmoid(q) "
SHUFFLE = "p = Reshape(a, {}) q = Transpose<perm=[0,2,1,3,4]>(p) m = Reshape(q, image)"
POOL = "m = AveragePool<kernel_shape=[3,3], strides=[2,2], {}>(a)"


def model(path, middle, opset=17):
    text = f"(float[1,3,8,8] x) => (float[1,5,H,W] y) {{ {HEAD} {middle} {TAIL} }}"
    used = {name: each for name, each in (WEIGHTS | OTHERS).items() if re.search(rf"[ (]{name}[,)]", text)}
    return save(path, text, opset, **used)


def compared(folder, source, converted):
    opset = 20 if "Gelu" in source + converted else 17
    return lt.diff(model(folder / "a.onnx", source, opset), model(folder / "b.onnx", converted, opset))


FAULTS = {
    "a slope": ("m = LeakyRelu<alpha=0.2>(a)", "m = LeakyRelu(a)", "m", "alpha=0.01.*0.2"),
    "an axis": ("m = Softmax<axis=1>(a)", "m = Softmax<axis=3>(a)", "m", "axis=3.*axis=1"),
    "a mirrored kernel": ("m = Conv(a, w)", "m = Conv(a, mirrored)", "m", "reversed along axis 2 and 3"),
    "transposed weights": ("m = Conv(a, w)", "m = Conv(a, transposed)", "m", "another order: transposed"),
    "a lost bias": ("m = Conv(a, w, g)", "m = Conv(a, w)", "m", "skips the bias"),
    "a lost stride": ("m = Conv<strides=[2,2]>(a, w)", "m = Conv(a, w)", "m", "strides"),
    "a lost ceiling": (POOL.format("ceil_mode=1"), POOL.format("ceil_mode=0"), "m", "ceil_mode"),
    "counted padding": (
        POOL.format("pads=[1,1,1,1]"),
        POOL.format("pads=[1,1,1,1], count_include_pad=1"),
        "m",
        "count_inc",
    ),
    "a missing step": ("r = Relu(a) m = Conv(r, w)", "m = Conv(a, w)", "m", "Relu is missing"),
    "an extra step": ("m = Conv(a, w)", "r = Relu(a) m = Conv(r, w)", "r", "Relu is a step"),
    "an extra factor": ("m = Sigmoid(a)", "r = Mul(a, two) m = Sigmoid(r)", "r", "Mul is a step"),
    "another operator": ("m = Max(a, half)", "m = Min(a, half)", "m", "computes Min"),
    "swapped operands": ("r = Relu(a) m = Sub(a, r)", "r = Relu(a) m = Sub(r, a)", "m", "swaps its operands"),
    "an epsilon": ("m = LayerNormalization(a, g)", NORM.format("small"), "e", "0.001.*1e-05"),
    "an approximation": (GELU, 'm = Gelu<approximate="tanh">(a)', "m", "approximate"),
    "joined in another order": (SPLIT + "m = Concat<axis=1>(r, s)", SPLIT + "m = Concat<axis=1>(s, r)", "m", "swaps"),
    "another shuffle": (SHUFFLE.format("grouped"), SHUFFLE.format("regrouped"), "m", "order|constant"),
    "height for width": ("m = Conv(a, w)", "t = Transpose<perm=[0,1,3,2]>(a) m = Conv(t, w)", "t", "order"),
    "another order of blocks": (
        'e = Conv(a, wide) m = DepthToSpace<blocksize=2, mode="CRD">(e)',
        "e = Conv(a, wide) m = DepthToSpace<blocksize=2>(e)",
        "m",
        "CRD",
    ),
    "a shortcut from elsewhere": (
        "r = Relu(a) e = Conv<pads=[1,1,1,1]>(r, w) m = Add(e, r)",
        "r = Relu(a) e = Conv<pads=[1,1,1,1]>(r, w) m = Add(e, a)",
        "m",
        "Relu is missing|is needed",
    ),
    "mean for variance": (
        "m = BatchNormalization(a, g, b1, g, v)",
        "m = BatchNormalization(a, b1, g, g, v)",
        "m",
        "swaps inputs 1 and 2",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_its_cause(tmp_path, name):
    source, converted, guilty, cause = FAULTS[name]
    result = compared(tmp_path, source, converted)
    assert len(result.findings) == 1, render(result)
    (finding,) = result.findings
    assert guilty in finding.tensors and len(finding.layers) <= 4, render(result)
    assert re.search(cause, finding.cause or ""), render(result)


SAME = {
    "a norm": ("m = LayerNormalization(a, g)", NORM.format("tiny")),
    "a GELU": (GELU, "m = Gelu(a)"),
    "a factor moved past a ReLU": (
        "r = Mul(a, two) s = Relu(r) m = Conv(s, w)",
        "r = Relu(a) s = Conv(r, w) m = Mul(s, two)",
    ),
    "a ReLU as a maximum": ("m = Relu(a)", "m = Max(a, zero)"),
    "a softmax in another layout": (
        "m = Softmax<axis=1>(a)",
        "t = Transpose<perm=[0,2,3,1]>(a) s = Softmax(t) m = Transpose<perm=[0,3,1,2]>(s)",
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_maths_in_other_steps_is_no_finding(tmp_path, name):
    for pair in (SAME[name], SAME[name][::-1]):
        result = compared(tmp_path, *pair)
        assert result.verdict == "ok", render(result)


def test_other_weights_get_no_made_up_cause(tmp_path):
    text = f"(float[1,3,8,8] x) => (float[] a, float[] m, float[] y) {{ {HEAD} m = Conv(a, w) {TAIL} }}"
    other, sample = save(tmp_path / "a.onnx", text, **WEIGHTS | {"w": floats(8, 8, 3, 3)}), {"x": floats(1, 3, 8, 8)}
    np.savez(tmp_path / "run.npz", **sample, **run(lt.load(other), "reference", sample))
    (finding,) = lt.diff(tmp_path / "run.npz", model(tmp_path / "b.onnx", "m = Conv(a, w)")).findings
    assert (finding.tensors, finding.source, finding.cause) == (["m"], ["m"], None)


def test_every_fault_of_a_row_is_found(tmp_path):
    def row(slope):
        blocks = (f"c{n} = Conv<pads=[1,1,1,1]>(r{n}, w) r{n + 1} = LeakyRelu<alpha={slope}>(c{n})" for n in range(6))
        return f"r0 = Identity(a) {' '.join(blocks)} m = Sin(r6)"

    result = compared(tmp_path, row(0.1), row(0.3))
    assert [finding.tensors for finding in result.findings] == [[f"r{n}"] for n in range(1, 7)]
