"""The method: what is blamed, what is excused, and what is left open."""

from dataclasses import replace

import numpy as np
import pytest

import layertap as lt
from layertap.backends.planted import Planted
from layertap.commands import demo
from layertap.generators.tflite.control import body
from layertap.graph import Layer
from layertap.report.terminal.check import render

from helpers import add_to, blamed, chain, damage_layers, float_cnn, offset, only_when_fused, planted, swapped_for, then


def statuses(result):
    return [layer.status for layer in result.layers]


def test_blames_the_faulty_layer_and_not_its_consumers(backend):
    result = lt.check(float_cnn(), planted(backend("xnnpack"), {"t2": offset(0.5)}))
    assert blamed(result) == [("kernel", [2])]
    assert result.layers[2].own_error == pytest.approx(0.5, rel=1e-4)
    assert result.layers[3].drift > 0.1 > 1e-5 > result.layers[3].own_error


def test_the_worst_element_and_its_sample_are_named(backend):
    def spike(graph, layer):
        add_to(graph, layer, np.arange(16).reshape(2, 8) == 11)

    samples = np.zeros((3, 2, 8), np.float32)
    result = lt.check(chain("ABS", "NEG"), planted(backend("litert"), {"t0": spike}), samples)
    worst = result.layers[0].worst
    assert (worst.position, worst.observed, worst.exact, result.layers[0].wrong) == ([1, 3], 1, 0, 1)
    samples[2, 0, 5] = -4
    worst = lt.check(chain("ABS"), planted(backend("litert"), {"t0": swapped_for("RELU")}), samples).layers[0].worst
    assert (worst.sample, worst.position) == (2, [0, 5])


def test_cancellation_raises_no_alarm(backend):
    build = lt.Builder()
    build.output(build.layer("SUM", build.input("x", (1, 1000)), [1]))
    x = np.random.default_rng(0).normal(0, 1e6, (1, 500))
    assert lt.check(build.graph(), backend("xnnpack"), np.hstack([x, 1e-3 - x])).verdict == "ok"


@pytest.mark.parametrize(
    ("override", "verdict"), [({}, "fault"), ({"atol": 0.02}, "ok"), ({"rtol": 1e-3}, "fault"), ({"steps": 9}, "fault")]
)
def test_float_overrides(backend, override, verdict):
    assert lt.check(float_cnn(), planted(backend("litert"), {"t1": offset(0.01)}), **override).verdict == verdict


def test_steps_override_widens_and_tightens(backend):
    assert lt.check(demo.model(), backend("litert-ref"), steps=30).verdict == "ok"
    assert len(lt.check(demo.model(), backend("xnnpack"), steps=0.1).findings) == 7


def test_a_fault_that_only_the_tap_has_is_not_the_models(backend):
    def only_the_tap(graph, layer):
        tap = layer.outputs[0]
        if tap in graph.outputs:
            add_to(graph, layer, np.array([0.5]))
            for each in graph.operations[graph.operations.index(layer) + 2 :]:
                each.inputs = [layer.outputs[0] if tensor is tap else tensor for tensor in each.inputs]

    result = lt.check(float_cnn(), planted(backend("litert"), {"t2": only_the_tap}))
    assert (result.verdict, statuses(result)) == ("ok", ["ok", "ok", "unobserved", "ok", "ok", "ok"])
    assert "Could not be observed" in render(result)


def test_a_wrong_shape_is_blamed_once(backend):
    def valid(graph, layer):
        layer.options["padding"] = "VALID"

    result = lt.check(float_cnn(), planted(backend("litert"), {"t2": valid}))
    assert blamed(result) == [("kernel", [2])]
    assert "[1, 6, 6, 4]" in result.findings[0].summary
    assert statuses(result)[3:] == ["ok"] * 3


def test_later_layers_are_judged_on_what_nan_leaves(backend):
    result = lt.check(chain("ABS", "SIN", "NEG"), planted(backend("litert"), {"t0": swapped_for("SQRT")}))
    assert statuses(result) == ["fault", "ok", "ok"]


def test_nothing_but_nan_is_not_called_fine(backend):
    result = lt.check(chain("SIN", "NEG"), backend("litert"), np.full((2, 8), np.nan))
    assert (result.verdict, statuses(result)) == ("incomplete", ["unchecked"] * 2)


@pytest.mark.parametrize("name", ["litert", "xnnpack"])
def test_overflow_is_named_once_whether_or_not_it_is_clamped(backend, name):
    build = lt.Builder()
    x = build.input("x", (3,))
    square = build.layer("MUL", x, x)
    build.output(build.layer("SUB", build.layer("ADD", square, square), square))
    assert blamed(lt.check(build.graph(), backend(name), np.float32([1, 1e30, 2]))) == [("overflow", [0])]


def test_a_constant_output_is_hardly_tested(backend):
    result = lt.check(chain("ABS", "NEG", "RELU"), backend("litert"))
    assert [layer.hardly_tested for layer in result.layers] == [False, False, True]
    assert "Hardly tested" in render(result)


def test_the_report_says_what_the_delegate_took(backend):
    result = lt.check(chain("ABS", "ZEROS_LIKE", "NEG"), backend("xnnpack"))
    assert [layer.delegated for layer in result.layers] == [True, False, True]
    assert "took no layer" in render(lt.check(chain("ZEROS_LIKE"), backend("xnnpack")))
    assert lt.check(chain("ABS"), backend("litert")).layers[0].delegated is None


def _in_half_precision(graph):
    for layer in graph.operations:
        output = layer.outputs[0]
        then(graph, layer, "CAST")
        narrow = graph.layers[graph.layers.index(layer) + 1]
        narrow.outputs = [replace(output, name=f"{output.name} half", dtype="float16")]
        graph.layers.insert(graph.layers.index(narrow) + 1, Layer("CAST", [*narrow.outputs], [output]))


def test_a_half_precision_run_is_recognised_and_still_judged(backend):
    half = Planted(backend("litert"), _in_half_precision)
    result = lt.check(float_cnn(), half)
    assert (result.verdict, result.precision) == ("ok", "float16")
    assert render(result).count("float16") == 1
    assert blamed(lt.check(float_cnn(), planted(half, {"t3": offset(0.5)}))) == [("kernel", [3])]


@pytest.mark.parametrize("depth", [1, 6])
def test_one_slightly_wrong_layer_is_not_taken_for_half_precision(backend, depth):
    result = lt.check(float_cnn(depth), planted(backend("litert"), {"t0": offset(2e-4)}))
    assert (blamed(result), result.precision) == ([("kernel", [0])], "float32")


def _with_unknown_operator(operator, *operands, **options):
    build = lt.Builder()
    x = build.layer("ABS", build.input("x", (2, 8)))
    build.output(build.layer("NEG", build.layer(operator, x, *operands, name="unknown", shape=(2, 8), **options)))
    return build.graph()


def test_an_operator_that_the_reference_lacks_gets_a_labelled_second_opinion(backend):
    pads = {"edge_padding_low": (0, 1), "edge_padding_high": (0, -1), "interior_padding": (0, 0)}
    graph = _with_unknown_operator("STABLEHLO_PAD", 1.0, **pads)
    result = lt.check(graph, backend("xnnpack"))
    assert (result.verdict, result.layers[1].judged_by) == ("ok", "litert-ref")
    assert "second opinion" in render(result)
    result = lt.check(graph, planted(backend("xnnpack"), {"unknown": offset(1)}))
    assert (result.verdict, statuses(result)) == ("incomplete", ["ok", "unchecked", "ok"])
    assert "second opinion from litert-ref disagrees" in render(result)


def test_an_operator_that_only_the_suspect_runs_is_unchecked(backend):
    result = lt.check(
        _with_unknown_operator("CUSTOM:Vendor"), planted(backend("litert"), {"unknown": swapped_for("SIN")})
    )
    assert (result.verdict, statuses(result)) == ("incomplete", ["ok", "unchecked", "ok"])


def _loop(count=5):
    carried = [((), "int32"), ((4,), "float32")]
    go_on = body(carried, lambda build, i, _: [build.layer("LESS", i, count)])
    step = body(carried, lambda build, i, x: [build.layer("ADD", i, 1), build.layer("SIN", x, name="inner")])
    build = lt.Builder()
    _, y = build.layer("WHILE", 0, build.input("x", (4,)), cond_subgraph_index=go_on, body_subgraph_index=step)
    build.output(y)
    return build.graph()


def _everywhere(backend, faults):
    def damage(graph):
        for layer in graph.operations:
            layer.subgraphs = {key: each.copy() for key, each in layer.subgraphs.items()}
            for each in layer.subgraphs.values():
                damage_layers(each, faults)

    return Planted(planted(backend, faults), damage)


def test_a_fault_in_a_loop_body_is_named_in_its_subgraph(backend):
    result = lt.check(_loop(), _everywhere(backend("litert"), {"inner": swapped_for("COS")}))
    assert [(each.kind, each.subgraph, each.layers, each.tensors) for each in result.findings] == [
        ("kernel", 2, [1], ["inner"])
    ]


def test_a_loop_that_runs_too_few_times_is_a_region_finding(backend):
    def shorter(graph):
        for layer in graph.operations:
            layer.subgraphs = layer.subgraphs and _loop(3).operations[0].subgraphs

    assert blamed(lt.check(_loop(), Planted(backend("litert"), shorter))) == [("region", [0])]


def test_the_branch_not_taken_is_checked_too(backend):
    branches = [
        body([((4,), "float32")], lambda b, x, name=name: [b.layer("SIN", x, name=name)]) for name in ("a", "b")
    ]
    build = lt.Builder()
    inputs = build.input("c", (1,), "bool"), build.input("x", (4,))
    build.output(build.layer("IF", *inputs, then_subgraph_index=branches[0], else_subgraph_index=branches[1]))
    suspect = _everywhere(backend("litert"), {"b": swapped_for("COS")})
    result = lt.check(build.graph(), suspect, {"c": [True], "x": np.ones(4)})
    assert [each.tensors for each in result.findings] == [["b"]]


def test_state_that_is_not_carried_over_shows_only_with_stateful(backend):
    build = lt.Builder()
    start = body(
        [], lambda b: b.layer("ASSIGN_VARIABLE", b.layer("VAR_HANDLE", shared_name="v"), np.zeros(4, np.float32))
    )
    build.layer("CALL_ONCE", init_subgraph_index=start)
    handle = build.layer("VAR_HANDLE", shared_name="v")
    total = build.layer("ADD", build.layer("READ_VARIABLE", handle), build.input("x", (4,)))
    build.layer("ASSIGN_VARIABLE", handle, total)
    build.output(total)

    def forgetful(graph):
        graph.layers = [layer for layer in graph.layers if layer.operator != "ASSIGN_VARIABLE"]

    suspect = Planted(backend("litert"), forgetful)
    result = lt.check(build.graph(), suspect, samples=3)
    assert result.verdict == "ok" and "--stateful" in render(result)
    assert blamed(lt.check(build.graph(), suspect, samples=3, stateful=True)) == [("kernel", [2])]


@pytest.mark.parametrize("last", range(1, 6))
def test_a_fault_that_taps_hide_is_narrowed_to_its_group(backend, last):
    fault = only_when_fused(f"t{last - 1}", offset(0.05))
    result = lt.check(float_cnn(), planted(backend("xnnpack"), {f"t{last}": fault}))
    assert blamed(result) == [("fusion", [last - 1, last])], render(result)
    assert result.untouched == "differs"


def test_a_fused_fault_is_found_in_int8_and_beside_a_kernel_fault(backend):
    faults = {"project": only_when_fused("depthwise", offset(12))}
    assert blamed(lt.check(demo.model(), planted(backend("xnnpack"), faults))) == [("fusion", [1, 2])]
    result = lt.check(demo.model(), planted(backend("litert-ref"), faults))
    assert blamed(result) == [("kernel", [4]), ("fusion", [1, 2])]


class _OtherKernelsUnlessTapped(Planted):
    """Two healthy sets of kernels, standing for a runtime that fuses when it can."""

    def __init__(self, tapped, fused):
        super().__init__(tapped, lambda graph: None)
        self.fused = fused

    def load(self, graph, options):
        return (super() if len(graph.outputs) >= len(graph.operations) else self.fused).load(graph, options)


@pytest.mark.parametrize("model", ["resnet8_float", "vww_int8"])
def test_an_untouched_model_that_only_rounds_differently_is_no_finding(shared, backend, model):
    graph = lt.load(shared / f"corpus/tflite/{model}.tflite")
    graph.layers[-1].inputs = [graph.operations[-5].outputs[0]]
    del graph.layers[-5:-1]
    graph.origin = None
    result = lt.check(
        graph,
        _OtherKernelsUnlessTapped(backend("litert-ref"), backend("xnnpack")),
        shared / f"corpus/feeds/{model}.npz",
    )
    assert (result.verdict, result.untouched) == ("ok", "rounding"), render(result)
    assert result.regions


def test_folded_weights_are_never_tapped(backend):
    build = lt.Builder()
    weights = build.layer("DEQUANTIZE", np.random.default_rng(0).normal(size=(4, 8)).astype(np.float16))
    build.output(build.layer("FULLY_CONNECTED", build.input("x", (1, 8)), weights, None))
    result = lt.check(build.graph(), backend("xnnpack"))
    assert (result.verdict, statuses(result)) == ("ok", ["unobserved", "ok"])


def test_a_dynamic_axis_takes_the_given_shape(backend):
    graph = chain("ABS", shape=(None, 4))
    assert lt.check(graph, backend("xnnpack"), np.ones((3, 4))).layers[0].elements == 12
    assert lt.check(graph, backend("xnnpack"), shapes={"x": (5, 4)}).layers[0].elements == 20


def test_the_demo_can_fall_back_on_a_planted_fault():
    assert blamed(demo.planted_run()) == [("kernel", [1])]
