"""The builder, the debug pass and running a network."""

import numpy as np
import pytest

import layertap as lt

from helpers import chain, run


def names(graph, **options):
    return [layer.name for layer in lt.optimize(graph, ["reference"], lt.OptimizerOptions(**options)).graph.layers]


@pytest.mark.parametrize("backend_name", ["xnnpack", "reference"])
def test_the_documented_example(backend_name):
    build = lt.Builder()
    x = build.input("InputLayer", shape=(4,), dtype="float32")
    y = build.layer("FLOOR", x, name="floor")
    build.output(build.activation(y, "bounded_relu", a=1.0, b=-1.0, name="ActivationLayer"), name="OutputLayer")
    network = lt.optimize(build.graph(), [backend_name], lt.OptimizerOptions(debug=True))
    layers = {layer.guid: layer.name for layer in network.graph.layers}
    assert list(layers.values()) == [
        *(prefix + name for name in ("InputLayer", "floor", "ActivationLayer") for prefix in ("", "DebugLayerAfter")),
        "OutputLayer",
    ]
    seen = []
    with lt.Runtime() as runtime:
        loaded = runtime.load(network)
        loaded.on_debug(lambda guid, slot, array: seen.append((layers[guid], slot, array.tolist())))
        assert loaded.run({"InputLayer": np.float32([-2.5, -0.5, 0.5, 2.5])})["OutputLayer"].tolist() == [-1, -1, 0, 1]
    assert seen == [
        ("InputLayer", 0, [-2.5, -0.5, 0.5, 2.5]),
        ("floor", 0, [-3, -1, 0, 2]),
        ("ActivationLayer", 0, [-1, -1, 0, 1]),
    ]


def test_chosen_layers_are_tapped_by_object_name_or_index():
    graph = chain("ABS", "NEG", "SIN", "COS")
    tapped = [name for name in names(graph, debug={graph.operations[0], "t1", 3}) if name.startswith("Debug")]
    assert tapped == ["DebugLayerAftert0", "DebugLayerAftert1", "DebugLayerAftert3"]
    assert len(graph.layers) == 6
    with pytest.raises(lt.InputError, match="no layer 'nope'"):
        names(graph, debug={"nope"})


def test_a_second_slot_gets_a_suffix_and_a_second_pass_adds_nothing():
    build = lt.Builder()
    for half in build.layer("SPLIT", 0, build.input("x", (4,)), num_splits=2):
        build.output(half)
    once = lt.optimize(build.graph(), ["reference"], lt.OptimizerOptions(debug=True)).graph
    assert [layer.name for layer in once.layers[2:5]] == [
        "SPLIT:0:0",
        "DebugLayerAfterSPLIT:0:0",
        "DebugLayerAfterSPLIT:0:0_1",
    ]
    assert names(once, debug=True) == [layer.name for layer in once.layers]


@pytest.mark.parametrize(
    ("function", "a", "b", "formula"),
    [
        ("bounded_relu", 0.7, -0.2, lambda x: np.clip(x, -0.2, 0.7)),
        ("linear", 2, 3, lambda x: 2 * x + 3),
        ("tanh", 2, 3, lambda x: 2 * np.tanh(3 * x)),
        ("elu", 2, None, lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
        ("soft_relu", None, None, lambda x: np.log1p(np.exp(x))),
        ("leaky_relu", 0.1, None, lambda x: np.maximum(x, x / 10)),
    ],
)
def test_activations_by_arm_nn_name(backend, function, a, b, formula):
    build, x = lt.Builder(), np.float32([-2, -0.1, 0.5, 2])
    build.output(build.activation(build.input("x", (4,)), function, a, b, name="y"))
    np.testing.assert_allclose(run(build.graph(), backend("litert"), {"x": x})["y"], formula(x), rtol=1e-5)


@pytest.mark.parametrize(
    ("operator", "options", "says"),
    [
        ("FLOR", {}, "Did you mean FLOOR"),
        ("SOFTMAX", {"axis": 1}, "no option 'axis'. It has: beta"),
        ("MAX_POOL_2D", {"padding": "FULL"}, "SAME, VALID"),
        ("RESHAPE", {"new_shape": (3,)}, "Can't work out the shape"),
        ("ABS", {"name": "x"}, "already has"),
    ],
)
def test_mistakes_are_explained(operator, options, says):
    build = lt.Builder()
    with pytest.raises(lt.InputError, match=says):
        build.layer(operator, build.input("x", (4,)), **options)
