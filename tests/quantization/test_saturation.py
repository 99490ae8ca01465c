"""ONNX Runtime's default integer kernels are exact on some CPUs only. What quant and fix give is the same on all."""

import numpy as np
import pytest
from quantizing import first_output, quantized_by_onnx_runtime, samples_of, sqnr_db

import layertap as lt
from layertap.passes.unsigned_weights import unsigned_weights

from helpers import EXACT_INTEGERS
from onnx_models import floats, save


@pytest.fixture(params=["QDQ", "QOperator"])
def extreme(tmp_path, request):
    """Weights at the ends of their range, and data in the upper half of its own."""
    text = "(float[1,64] x) => (float[1,16] y) { y = MatMul(x, w) }"
    twin = save(tmp_path / "float.onnx", text, w=np.sign(floats(64, 16)))
    samples = samples_of({"x": np.random.default_rng(0).uniform(0.5, 1, (16, 64)).astype(np.float32)})
    return quantized_by_onnx_runtime(twin, tmp_path / "q.onnx", samples, request.param, "QUInt8"), twin, samples


def test_unsigned_weights_mean_the_same_and_dont_saturate_without_vnni(extreme, tmp_path):
    model, _, samples = extreme
    graph, changed = unsigned_weights(lt.load(model))
    lt.save(graph, path := tmp_path / "unsigned.onnx")
    assert len(changed) == 1
    np.testing.assert_array_equal(first_output(path, samples), first_output(model, samples, EXACT_INTEGERS))


def test_the_kernels_fault_is_checks_to_find_and_fixs_to_avoid(extreme, tmp_path):
    model, twin, samples = extreme
    saturates = sqnr_db(model, twin, samples) < 20
    assert lt.quant(model, twin, samples).verdict == "ok"
    assert lt.check(model, inputs=samples[0]).verdict == ("fault" if saturates else "ok")
    result = lt.fix(model, twin, samples, out := tmp_path / "fixed.onnx")
    assert out.exists() == saturates == (result.verdict == "fixed")
    assert sqnr_db(out if saturates else model, twin, samples) >= 20
