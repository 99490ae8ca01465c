"""The reference against the node tests that come with ONNX."""

import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import layertap as lt
from layertap.graph import numpy_type
from layertap.reference import Evaluator, Unknown, Unsupported, operators

onnx = pytest.importorskip("onnx")


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case, path):
    """ "passed", or why the reference doesn't claim the case. A wrong result raises."""
    from layertap.reference.onnx.control import as_sequence

    onnx.save(case.model, path)
    try:
        graph = lt.load(path)
    except lt.InputError as error:
        assert "opset" in str(error), error
        return "opset before 7"
    layers = [layer for each in (graph, *graph.bodies()) for layer in each.operations]
    if any(tensor.dtype in ("variant", "string") for tensor in graph.tensors()):
        return "type"
    for inputs, outputs in case.data_sets:
        feeds = [
            as_sequence(value)
            if tensor.dtype == "sequence"
            else np.asarray(_array(value)).astype(numpy_type(tensor.dtype))
            for tensor, value in zip(graph.inputs, inputs, strict=False)
        ]
        try:
            results = Evaluator().run(graph, feeds)
        except Unknown as error:
            assert " type " in str(error) or {layer.operator for layer in layers} - set(operators("onnx")), error
            return "type" if " type " in str(error) else "operator"
        except Unsupported as error:
            if "random" in str(error):
                return "random"
            raise
        for tensor, result, expected in zip(graph.outputs, results, outputs, strict=True):
            pairs = zip(result.item(), expected, strict=True) if tensor.dtype == "sequence" else [(result, expected)]
            for ours, theirs in pairs:
                compare(ours, np.asarray(_array(theirs)), case)
    return "passed"


def compare(ours, theirs, case):
    assert ours.shape == theirs.shape
    if "float" not in theirs.dtype.name:
        np.testing.assert_array_equal(ours, theirs.astype(ours.dtype))
        return
    assert ours.dtype == theirs.dtype
    # ONNX's own runner widens the tolerance for bfloat16 in the same way.
    rtol = max(case.rtol, 2**-6) if theirs.dtype.name == "bfloat16" else case.rtol
    if theirs.dtype.name == "float16" and len(case.model.graph.node) > 1:
        # The expected values carry NumPy's own float16 rounding at every layer.
        rtol = max(rtol, 2**-9)
    # The expected values of an inverse DFT were summed in float32, and have 1.9e-7 where 0 is right.
    atol = max(case.atol, 2**-21) if case.name.startswith("test_dft_inverse") else case.atol
    np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=rtol, atol=atol)


def onnx_itself_passes(case):
    """Some expanded functions expect digits that their own layers round away."""
    from onnx.reference import ReferenceEvaluator

    inputs, outputs = case.data_sets[0]
    result = ReferenceEvaluator(case.model).run(None, {case.model.graph.input[0].name: inputs[0]})[0]
    return np.allclose(result, outputs[0], case.rtol, case.atol)


def test_the_reference_passes_every_node_test_that_it_claims(tmp_path):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    counts, failures = Counter(), {}
    for number, case in enumerate(cases):
        try:
            counts[outcome(case, tmp_path / f"{number}.onnx")] += 1
        except (AssertionError, Unsupported) as error:
            if (
                case.name.startswith("test_logsoftmax_small")
                and "expanded" in case.name
                and not onnx_itself_passes(case)
            ):
                counts["unreachable"] += 1
                continue
            failures[case.name] = " ".join(str(error).split())[:170]
    assert not failures, f"{counts}\n" + "\n".join(f"{name}: {why}" for name, why in failures.items())
    assert len([name for name in operators("onnx") if "." not in name]) >= 130
    page = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    stated = re.search(r"passes ([\d,]+) of the ([\d,]+) node tests of onnx ([\d.]*\d)", page)
    assert stated, counts
    if onnx.__version__.startswith(stated[3]):
        assert (f"{counts['passed']:,}", f"{len(cases):,}") == stated.groups()[:2], counts
