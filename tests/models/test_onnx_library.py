"""Reading ONNX without importing its whole package, beside users who do import it."""

import subprocess
import sys

import pytest

pytest.importorskip("onnx")

from onnx_models import save

READ = "import sys, layertap as lt; graph = lt.load(sys.argv[1])"
USE = """
assert onnx.onnx_ml_pb2.ModelProto is onnx.ModelProto and onnx.onnx_cpp2py_export.ONNX_ML
assert isinstance(graph.origin.model, onnx.ModelProto)
onnx.checker.check_model(onnx.shape_inference.infer_shapes(graph.origin.model))
"""
SCRIPTS = {
    "never": f"{READ}; lt.save(graph, sys.argv[1] + '.onnx'); assert 'onnx.helper' not in sys.modules",
    "before": f"import onnx; {READ}{USE}",
    "after": f"{READ}; import onnx{USE}",
    "a part after": f"{READ}; from onnx.helper import make_node; import onnx.reference{USE}",
    "after the command line": f"import layertap.cli; {READ}; import onnx{USE}",
}


@pytest.mark.parametrize("when", SCRIPTS)
def test_a_user_may_import_onnx_at_any_time(tmp_path, when):
    path = save(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Abs(x) }")
    subprocess.run([sys.executable, "-c", SCRIPTS[when], path], check=True)
