"""The pass that is to blame, and settings that were run and cure the fault."""

import numpy as np
import pytest

import layertap as lt


def case(shared, name):
    folder = shared / "faults" / name
    return next(folder.glob("model.*")), folder / "inputs.npz"


def test_a_fusion_names_its_pass_and_the_printed_line_cures_it(shared, backend):
    model, inputs = case(shared, "ort-transpose-matvec-fusion")
    (found,) = lt.check(model, backend("onnxruntime"), inputs).findings
    assert found.optimizers == ["MatmulTransposeFusion"]
    options = {"disabled_optimizers": "MatmulTransposeFusion"}
    assert found.workaround == "--backend-option disabled_optimizers=MatmulTransposeFusion"
    assert lt.check(model, backend("onnxruntime"), inputs, backend_options=options).verdict == "ok"
    assert "disabled_optimizers=[" in found.workaround_code and "MatmulTransposeFusion" in found.workaround_code


def test_a_rule_inside_a_pass_is_named(shared, old_onnxruntime):
    model, inputs = case(shared, "ort-pad-maxpool-fusion")
    (found,) = lt.check(model, None, inputs, python=old_onnxruntime).findings
    assert found.optimizers == ["Pad_Fusion"]


def test_a_pass_that_hides_from_the_log_is_named_and_kept_off_by_fix(backend, tmp_path):
    onnx_models = pytest.importorskip("onnx_models")
    text = """(float[1,64] x) => (float[1,64] y) {
        a = QuantizeLinear(x, coarse, zero) b = DequantizeLinear(a, coarse, zero)
        c = QuantizeLinear(b, fine, zero) y = DequantizeLinear(c, fine, zero) }"""
    constants = {"coarse": np.float32(0.2), "fine": np.float32(0.01), "zero": np.uint8(128)}
    model = onnx_models.save(tmp_path / "m.onnx", text, **constants)
    (found,) = lt.check(model, backend("onnxruntime")).findings
    assert (found.kind, found.optimizers) == ("fusion", ["DoubleQDQPairsRemover"])
    assert lt.fix(model, None, None, tmp_path / "out.onnx", backend("onnxruntime")).verdict == "fixed"


def test_a_kernel_that_no_setting_cures_gets_no_workaround(shared, backend):
    model, inputs = case(shared, "ort-maxpool-dilated-same")
    (found,) = lt.check(model, backend("onnxruntime"), inputs).findings
    assert (found.optimizers, found.workaround, found.workaround_code) == ([], None, None)


def test_other_kernels_of_the_same_runtime_are_a_workaround(backend):
    build = lt.Builder()
    options = {"radius": 2, "bias": 1.0, "alpha": 0.5, "beta": 0.5}
    build.output(build.layer("LOCAL_RESPONSE_NORMALIZATION", build.input("x", (1, 3, 3, 9)), **options))
    (found,) = lt.check(build.graph(), backend("litert-ref")).findings
    assert found.cause == "leaves the last channel out of its window"
    flag, other = found.workaround.split()
    assert flag == "-b" and lt.check(build.graph(), backend(other)).verdict == "ok"
