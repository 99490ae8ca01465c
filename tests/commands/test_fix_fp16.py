"""`fix --fp16`. The reference rounds every float16 tensor, as a GPU does and ONNX Runtime on a CPU does not."""

import numpy as np
import pytest

import layertap as lt

from helpers import run
from onnx_models import floats, onnx, save

NORMALIZED = """(float[1,16] x) => (float[1,8] y) {
    a = MatMul(x, first) square = Mul(a, a) mean = ReduceMean<axes=[-1]>(square) sum = Add(mean, epsilon)
    root = Sqrt(sum) unit = Div(a, root) b = MatMul(unit, second) y = Tanh(b) }"""


def network(path, gain):
    return save(path, NORMALIZED, first=gain * floats(16, 16), second=floats(16, 8), epsilon=np.float32(1e-14))


def ends(graph):
    return [(each.name, each.type) for each in (*graph.input, *graph.output)]


def exact_db(path, twin, x):
    found, exact = (np.array([run(lt.load(p), "reference", {"x": row[None]})["y"] for row in x]) for p in (path, twin))
    return 10 * np.log10(np.sum(exact**2) / np.sum((found - exact) ** 2))


@pytest.mark.parametrize(("gain", "needs"), [(1, set()), (500, {"square", "mean"}), (1e-4, {"square", "mean"})])
def test_only_what_overflows_or_underflows_stays_float32(tmp_path, gain, needs):
    twin = network(tmp_path / "float.onnx", gain)
    result = lt.fix(twin, inputs=floats(16, 16), output=(out := tmp_path / "half.onnx"), fp16=True)
    kept = {change.tensors[0] for change in result.changes}
    assert result.verdict == "fixed" and bool(kept) == bool(needs)
    assert needs <= kept and not kept & {"b", "y"}
    assert exact_db(out, twin, floats(8, 16, seed=1)) >= 40
    written, given = onnx.load(out), onnx.load(twin)
    onnx.checker.check_model(written, full_check=True)
    assert ends(written.graph) == ends(given.graph)
    assert lt.quant(out, twin, floats(16, 16)).verdict == "ok"


def test_minilm_is_half_the_size(modern, tmp_path):
    twin = modern("minilm")[0]
    result = lt.fix(twin, inputs=twin.with_name("sentences.npz"), output=tmp_path / "half.onnx", fp16=True)
    assert result.after.sqnr_db > 50 and result.after.bytes < 0.51 * result.before.bytes
    assert {change.operators[0] for change in result.changes} <= {"Pow", "ReduceMean"}


def test_a_quantized_model_is_refused(shared, tmp_path):
    with pytest.raises(lt.InputError, match="Give the float32 model"):
        lt.fix(shared / "pairs/vww_qdq.onnx", inputs=floats(1, 3, 96, 96), output=tmp_path / "half.onnx", fp16=True)
