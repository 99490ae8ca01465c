"""Every generator makes valid models, the same ones anywhere, for every operator of the reference."""

import hashlib
import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

from layertap import models
from layertap.generators.choices import Choices, leaning, simplest
from layertap.models.needs import Needs
from layertap.reference import Evaluator, operators
from layertap.sweeping.screening import drawn


def generators(format):
    if format == "onnx":
        pytest.importorskip("onnx")
    return list(importlib.import_module(f"layertap.generators.{format}").generators())


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_every_operator_of_the_reference_is_probed(format):
    assert set(operators(format)) <= {generator.operator for generator in generators(format)}


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_the_simplest_probe_and_a_drawn_one_have_defined_results(format):
    for generator in generators(format):
        for case in (generator.make(simplest), drawn(generator, 0, 0)[0]):
            outputs = Evaluator().run(case.graph, case.inputs)
            assert case.graph.problem() is None and len(outputs) > 0, generator.key
            if "Attention" not in generator.operator:
                assert not any(np.isnan(output).any() for output in outputs), generator.key


def test_onnx_probes_pass_the_standards_own_checks():
    onnx, checked = pytest.importorskip("onnx"), 0
    for generator in generators("onnx"):
        # The checker lacks ONNX Runtime's operators, and trips over the body that it has for this one.
        if "." in generator.operator or generator.operator in (
            "SimplifiedLayerNormalization",
            "MeanVarianceNormalization",
        ):
            continue
        model = onnx.load_from_string(models.as_bytes(drawn(generator, 1, 0)[0].graph))
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        for output in model.graph.output:
            output.type.tensor_type.shape.SetInParent()
        onnx.checker.check_model(model)
        checked += 1
    assert checked > 1000


def test_plain_integers_never_overflow():
    for generator in generators("tflite") + generators("onnx"):
        if (
            generator.operator.upper() in ("ADD", "SUB", "MUL", "MATMUL", "REDUCESUM", "SUM", "CUMSUM")
            and generator.type[-2:] in ("32", "64")
            and "int" in generator.type
        ):
            for number in range(20):
                case = drawn(generator, 0, number)[0]
                layer, values = case.graph.operations[0], dict(zip(case.graph.inputs, case.inputs, strict=True))
                operands = Evaluator().operands(layer, values)
                data = 1 if "SUM" in generator.operator.upper() else 2
                real = [each * 1.0 if slot < data else each for slot, each in enumerate(operands)]
                wide = Evaluator().expect(layer, values, operands=real)[0].exact.value
                info = np.iinfo(generator.type)
                assert info.min <= np.min(wide) and np.max(wide) <= info.max, (generator.key, number)


def test_changing_one_choice_leaves_the_others():
    generator = next(each for each in generators("tflite") if each.key[1:4] == ("CONV_2D", "int8", False))
    first = Choices(leaning(3))
    options = generator.make(first.whole).graph.operations[0].options
    given, changed = {key: choice.value for key, choice in first.made.items()}, set()
    for key, choice in first.made.items():
        again = Choices(simplest, given | {key: choice.low if choice.value > choice.low else choice.high})
        other = generator.make(again.whole).graph.operations[0].options
        names = {name for name in options if options[name] != other[name]}
        assert len(names) <= 1
        changed |= names
    assert changed >= {"padding", "stride_h", "stride_w", "dilation_h_factor"}


def digest():
    found = hashlib.sha256()
    for generator in generators("tflite")[::7] + generators("onnx")[::13]:
        case = drawn(generator, 5, 2)[0]
        found.update(
            models.as_bytes(case.graph, Needs(circle=True)) + b"".join(values.tobytes() for values in case.inputs)
        )
    return found.hexdigest()


def test_a_seed_gives_the_same_probes_in_another_process():
    code = f"import runpy; print(runpy.run_path({__file__!r})['digest']())"
    own, environment = digest(), os.environ | {"PYTHONHASHSEED": "1234"}
    assert (
        subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True).stdout.strip()
        == own
    )
