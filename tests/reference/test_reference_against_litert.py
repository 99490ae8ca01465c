"""Every reference operator, on generated layers, against real kernels."""

import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layertap as lt
from layertap.generators.tflite import CASES, Maker
from layertap.graph import numpy_type
from layertap.reference import PRECISIONS, operators
from layertap.reference.maths.functions import erf
from layertap.report.terminal.check import render

from helpers import run
from known_faults import FAULTS, LITERT, known_fault


def check(m, backend):
    # A second sample shows whether state is carried over.
    return lt.check(m.graph, backend, [m.feeds] * 2, stateful=True)


def test_every_operator_has_generated_cases():
    assert set(operators("tflite")) == set(CASES)
    assert len(operators("tflite")) >= 115


# test_one.py covers what only Circle has.
@pytest.mark.parametrize("operator", sorted(set(CASES) - {"INSTANCE_NORM", "RMS_NORM"}))
def test_reference_agrees_with_litert(operator, backend):
    judged = []

    @given(st.data())
    def agrees(data):
        m = Maker(operator, lambda low, high: data.draw(st.integers(low, high)))
        for name in LITERT:
            if not known_fault(m, name):
                result = check(m, backend(name))
                if not (result.failure and result.failure.kind == "refused"):
                    assert result.verdict == "ok", render(result)
                    judged.append(name)

    agrees()
    assert judged, "no runtime took any of the generated layers"


def test_reference_agrees_with_tflite_micro(backend):
    judged = set()
    for operator in CASES:
        for seed in range(4):
            m = Maker(operator, random.Random(seed).randint)
            if not known_fault(m, "tflm") and not (result := check(m, backend("tflm"))).failure:
                if any("tflm lacks it" in (layer.note or "") for layer in result.layers):
                    continue
                assert result.verdict == "ok", render(result)
                judged.add(operator)
    assert len(judged) > 80


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_check_finds_the_known_fault(fault, backend):
    suspect = backend(fault.backends[0])
    for seed in range(400):
        m = Maker(fault.operators.split()[0], random.Random(seed).randint)
        if fault.applies(m):
            findings = check(m, suspect).findings
            if [(each.kind, each.layers) for each in findings] == [(fault.kind, [m.subject.index])]:
                return
    pytest.fail("The fault no longer shows. If the runtime has mended it, drop it here and from the docs.")


def _one_layer(operator, inputs, constants=(), **options):
    build = lt.Builder()
    tensors = [
        build.input(name, values.shape, values.dtype, quantization) for name, (values, quantization) in inputs.items()
    ]
    build.output(build.layer(operator, *tensors, *(each(build) for each in constants), name="y", **options))
    return build.graph(), {name: values for name, (values, _) in inputs.items()}


def test_power_of_two_int16_add(backend):
    values = np.random.default_rng(0).integers(-20000, 20000, (2, 50)).astype(np.int16)
    inputs = {"a": (values[0], lt.Quantization(2**-12)), "b": (values[1], lt.Quantization(2**-15))}
    graph, feeds = _one_layer("ADD", inputs, pot_scale_int16=True)
    assert lt.check(graph, backend("litert-ref"), feeds).verdict == "ok"


@pytest.mark.parametrize("scale", [3e-5, 4.0247713e-05, 7e-5])
def test_an_int16_table_where_its_curve_saturates(backend, scale):
    inputs = {"x": (np.arange(129, 4000, dtype=np.int16), lt.Quantization(30 / 32767))}
    graph, feeds = _one_layer("RSQRT", inputs, quantization=lt.Quantization(scale))
    assert lt.check(graph, backend("litert-ref"), feeds).verdict == "ok"


def test_shuffled_weights(backend):
    random = np.random.default_rng(0)
    weights = random.integers(1, 256, (8, 32)).astype(np.uint8)
    shuffled = (weights.reshape(2, 4, 2, 16).transpose(0, 2, 1, 3) ^ 0x80).reshape(8, 32)
    graph, feeds = _one_layer(
        "FULLY_CONNECTED",
        {"x": (random.integers(0, 256, (1, 32)).astype(np.uint8), lt.Quantization(2**-7, 128))},
        [
            lambda build: build.constant(shuffled, quantization=lt.Quantization(2**-7, 128)),
            lambda build: build.constant(np.zeros(8, np.int32), quantization=lt.Quantization(2**-14)),
        ],
        dtype="int16",
        quantization=lt.Quantization(2**-12),
        weights_format="SHUFFLED4x16INT8",
    )
    graph.operations[0].outputs.append(lt.Tensor("workspace", (1, 32), "uint8"))
    assert lt.check(graph, backend("litert"), feeds).verdict == "ok"


@pytest.mark.parametrize(
    ("operator", "options", "expected"),
    [
        ("FAKE_QUANT", {"min": -1.0, "max": 1.0, "num_bits": 2, "narrow_range": True}, [-1, 0, 1, 1]),
        ("L2_NORMALIZATION", {"fused_activation_function": "RELU"}, np.array([0, 0, 0.6, 2]) / np.sqrt(13.52)),
        ("CONCATENATION", {"fused_activation_function": "RELU_N1_TO_1"}, [-1, -0.4, 0.6, 1]),
        ("CONCATENATION", {"fused_activation_function": "SIGN_BIT"}, [1, 1, 0, 0]),
    ],
)
def test_options_that_litert_refuses_follow_hand_arithmetic(operator, options, expected):
    graph, feeds = _one_layer(operator, {"x": (np.float32([-3, -0.4, 0.6, 2]), None)}, **options)
    np.testing.assert_allclose(run(graph, "reference", feeds)["y"], expected, rtol=1e-6)


def test_erf_is_exact_to_float64():
    x = np.random.default_rng(0).uniform(-7, 7, 5000)
    np.testing.assert_allclose(erf(x), [math.erf(each) for each in x], rtol=0, atol=4e-16)


def test_bfloat16_is_rounded_as_its_own_type_does():
    values = np.random.default_rng(0).integers(0, 2**32, 100_000, dtype=np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        expected = values.astype(numpy_type("bfloat16")).astype(np.float64)
    np.testing.assert_array_equal(PRECISIONS["bfloat16"].round(values), expected)
