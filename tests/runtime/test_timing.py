"""Times by layer from the runtimes that fuse and rename their nodes."""

import pytest

import layertap as lt

from helpers import float_cnn, in_float32
from onnx_models import floats, save


@pytest.fixture
def unnamed(tmp_path):
    text = "(float[1,16,64,64] x) => (float[1,16,60,60] y) { a = Conv(x, w) b = Relu(a) c = Conv(b, w) y = Sin(c) }"
    return lt.load(save(tmp_path / "m.onnx", text, w=floats(16, 16, 3, 3)))


def profile(graph, name, asks):
    """After each number of runs in `asks`, the profile is read. A warm-up comes first, and must not count."""
    options = lt.OptimizerOptions(profiling_enabled=True, model_options={name: in_float32(name)})
    with lt.Runtime() as runtime:
        loaded = runtime.load(lt.optimize(graph, [name], options, runtime))
        loaded.warm_up(feeds := {"x": floats(*graph.inputs[0].shape)})
        for runs in asks:
            for _ in range(runs):
                loaded.run(feeds)
            result = loaded.profile
    return result


@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
def test_a_fused_kernels_time_goes_to_its_convolution(backend, unnamed, name):
    backend(name)
    spans = profile(unnamed, name, [2, 1]).spans
    assert [(span.kind, span.operator, len(span.seconds)) for span in spans] == [
        ("layer", operator, 3) for operator in ("Conv", "Relu", "Conv", "Sin")
    ]
    assert [any(span.seconds) for span in spans[:3]] == [True, False, True]


def test_openvino_times_tflite_layers_whose_names_it_drops(backend):
    backend("openvino")
    spans = profile(float_cnn(3), "openvino", [3]).spans
    assert [(span.name, any(span.seconds)) for span in spans] == [("t0", True), ("t1", True), ("t2", True)]
