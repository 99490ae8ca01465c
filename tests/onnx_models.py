"""Small ONNX models, written in ONNX's own text syntax."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")


def save(path, text, opset=17, functions="", **constants):
    header = f'<ir_version: 9, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} model {text} {functions}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()
    )
    onnx.save(model, path)
    return path


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.5, shape).astype(np.float32)


def integers(dtype, *shape):
    return (
        np.random.default_rng(shape).integers(np.iinfo(dtype).min // 2, np.iinfo(dtype).max // 2, shape).astype(dtype)
    )
