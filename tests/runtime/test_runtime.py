"""Optimizer options, fallback, debug output, the dump folder and profiling."""

import json
import shutil
import subprocess

import numpy as np
import pytest

import layertap as lt

from helpers import blamed, chain, corpus, float_cnn, run

X = {"x": np.linspace(-2, 2, 16, dtype=np.float32).reshape(2, 8)}
IMAGE = {"x": np.random.default_rng(0).normal(size=(1, 8, 8, 3)).astype(np.float32)}


@pytest.fixture
def runtime(backend, tmp_path):
    """Loads a graph on shared workers."""
    with lt.Runtime() as runtime:

        def load(graph, backends, dump_dir=None, **options):
            for name in backends:
                runtime.adopt(backend(name))
            runtime.dump_dir = dump_dir
            load.network = lt.optimize(graph, backends, lt.OptimizerOptions(**options), runtime)
            return runtime.load(load.network)

        yield load


def test_options_have_arm_nns_text_form():
    options = lt.OptimizerOptions(
        debug=True, shape_inference="infer_and_validate", model_options={"litert": {"num_threads": 2}}
    )
    assert str(options) == (
        "OptimizerOptions: \n\tReduceFp32ToFp16: 0\n\tReduceFp32ToBf16: 0\n\tDebug: 1\n\tDebug to file: 0\n"
        "\tShapeInferenceMethod: InferAndValidate\n\tImportEnabled: 0\n\tExportEnabled: 0\n\tProfilingEnabled: 0\n"
        "\tAllowExpandedDims: 0\n\tModelOptions: \n\t\tBackend: litert\n\t\t\tOption: num_threads\n\t\t\tValue: 2\n"
    )


@pytest.mark.parametrize(
    ("backends", "options", "says"),
    [
        (
            ["reference"],
            {"reduce_fp32_to_fp16": True, "reduce_fp32_to_bf16": True},
            "cannot be enabled at the same time",
        ),
        ([], {}, "empty"),
        (["litert"], {"model_options": {"litert": {"num_threads": 0}}}, "num_threads must be"),
        (["reference"], {"model_options": {"npu": {}}}, "no backend 'npu'"),
    ],
)
def test_bad_options_are_refused(backends, options, says):
    with pytest.raises(lt.InputError, match=says):
        lt.optimize(chain("ABS"), backends, lt.OptimizerOptions(**options))


def test_fp16_converts_at_inputs_and_outputs_only(runtime):
    runtime(chain("ABS", "FLOOR"), ["reference"], reduce_fp32_to_fp16=True)
    layers = runtime.network.graph.layers
    assert [each.name for each in layers] == [
        "x",
        "convert_fp32_to_fp16-0-x",
        "t0",
        "t1",
        "convert_fp16_to_fp32-0-t1",
        "t1",
    ]
    assert [each.outputs[0].dtype for each in layers[:-1]] == ["float32", "float16", "float16", "float16", "float32"]


@pytest.mark.parametrize("name", ["litert", "xnnpack", "tflm", "armnn"])
@pytest.mark.parametrize(("option", "unit"), [("reduce_fp32_to_fp16", 2**-11), ("reduce_fp32_to_bf16", 2**-8)])
def test_reduced_precision_keeps_its_rounding_on_a_real_backend(runtime, name, option, unit):
    full, exact, real = (
        runtime(float_cnn(2), [each], **options).run(IMAGE)["t1"]
        for each, options in ((name, {}), ("reference", {option: True}), (name, {option: True}))
    )
    assert real.dtype == np.float32 and not runtime.network.warnings
    assert {each.backend for each in runtime.network.graph.operations if each.operator == "CONV_2D"} == {name}
    assert unit / 8 < np.abs(real - full).max() < 16 * unit * full.max()
    assert np.abs(real - exact).mean() < np.abs(real - full).mean()


@pytest.mark.parametrize("name", ["litert", "xnnpack"])
def test_check_with_fp16_names_the_first_layer_that_overflows(backend, name):
    graph, x = chain("ABS", "SQUARE", "SQUARE", "NEG"), np.linspace(1, 30, 16, dtype=np.float32).reshape(2, 8)
    assert lt.check(graph, backend(name), x).verdict == "ok"
    assert blamed(lt.check(graph, backend(name), x, fp16=True)) == [("overflow", [2])]
    assert blamed(lt.check(graph, backend(name), x * 1e4, fp16=True))[0] == ("overflow", [0])


@pytest.mark.parametrize("option", ["fp16", "bf16"])
@pytest.mark.parametrize("model", ["resnet8_float", "face_detection_fp16", "dtln_float", "mnist_lstm_float"])
def test_check_in_reduced_precision_raises_no_alarm(shared, backend, model, option):
    path, feeds = corpus(shared, model)
    assert lt.check(path, backend("xnnpack"), feeds, **{option: True}).verdict == "ok"


def _declaring(shape):
    build = lt.Builder()
    build.output(build.layer("ABS", build.input("x", (2, 8)), shape=shape, name="y"))
    return build.graph()


def test_shapes_are_validated_or_inferred(runtime):
    for method in ("validate_only", "infer_and_validate"):
        with pytest.raises(
            lt.InputError, match=r"y declares its output 'y' as float32 \[2, 9\], but computes the shape \[2, 8\]"
        ):
            runtime(_declaring((2, 9)), ["reference"], shape_inference=method)
    runtime(_declaring((None, 8)), ["reference"])
    assert runtime.network.graph.outputs[0].dynamic_axes == (0,)
    # TFLite Micro takes shapes from the file, so it is right only once they are inferred.
    loaded = runtime(_declaring((None, 8)), ["tflm"], shape_inference="infer_and_validate")
    np.testing.assert_array_equal(loaded.run(X)["y"], np.abs(X["x"]))


def test_a_shape_that_depends_on_values_is_neither_refused_nor_fixed(runtime):
    build = lt.Builder()
    build.output(build.layer("WHERE", build.input("x", (2, 8)), shape=(None, 2)))
    runtime(build.graph(), ["reference"], shape_inference="infer_and_validate")
    assert runtime.network.graph.outputs[0].dynamic_axes == (0,)


def test_expanded_dims_are_allowed_on_request(runtime):
    with pytest.raises(lt.InputError, match="allow_expanded_dims"):
        runtime(_declaring((1, 2, 8)), ["reference"])
    with pytest.raises(lt.InputError, match="allow_expanded_dims"):
        runtime(chain("ABS"), ["reference"]).run({"x": X["x"][None]})
    assert (
        runtime(_declaring((1, 2, 8)), ["reference"], allow_expanded_dims=True).run({"x": X["x"][None]})["y"].size == 16
    )


@pytest.mark.parametrize("name", ["reference", "onert"])
@pytest.mark.parametrize("enabled", [False, True])
def test_import_and_export_use_views_of_the_callers_buffer(backend, name, enabled):
    backend(name)
    buffer, seen = np.full(40, -3, np.float32), []
    source, target = buffer[1:17].reshape(2, 8), buffer[20:36].reshape(2, 8)
    options = lt.OptimizerOptions(debug=True, import_enabled=enabled, export_enabled=enabled)
    with lt.Runtime(isolate=False) as runtime:
        loaded = runtime.load(lt.optimize(chain("ABS"), [name], options))
        loaded.on_debug(lambda guid, slot, array: seen.append(array))
        assert loaded.run({"x": source}, {"t0": target})["t0"] is target
        # The taps are the very arrays that the backend read and wrote.
        assert [np.shares_memory(*pair) for pair in zip(seen, (source, target), strict=True)] == [enabled] * 2
        assert buffer.tolist() == [-3] * 20 + [3] * 16 + [-3] * 4
        if enabled:
            with pytest.raises(lt.InputError, match="C-contiguous"):
                loaded.run({"x": buffer[:32:2].reshape(2, 8)})


@pytest.mark.parametrize(("name", "says"), [("xnnpack", "buffers of its own"), ("onert", "isolate=False")])
@pytest.mark.parametrize("option", ["import_enabled", "export_enabled"])
def test_a_backend_that_must_copy_says_so(runtime, name, says, option):
    with pytest.raises(lt.InputError, match=f"{says}.*Turn {option} off"):
        runtime(chain("ABS"), [name], **{option: True})


def test_a_layer_falls_back_with_a_warning_and_neighbours_stay_together(runtime):
    with pytest.warns(
        lt.LayertapWarning, match="t2 of type SIGN is not supported on requested backend tflm.*SIGN.*litert"
    ):
        loaded = runtime(chain("ABS", "SIN", "SIGN", "NEG"), ["tflm", "litert"], profiling_enabled=True)
    assert [each.backend for each in runtime.network.graph.operations] == ["tflm", "tflm", "litert", "tflm"]
    np.testing.assert_array_equal(loaded.run(X)["t3"], -np.sign(np.sin(np.abs(X["x"]))))
    assert [(span.name, span.kind) for span in loaded.profile.spans] == [
        (name, "partition") for name in ("t0 to t1", "t2", "t3")
    ]


def test_no_backend_at_all_names_the_layer(runtime):
    with pytest.raises(lt.RuntimeFailure, match="Layer t1 of type SIGN is not supported on any preferred backend"):
        runtime(chain("ABS", "SIGN"), ["tflm"])


@pytest.mark.filterwarnings("ignore::layertap.LayertapWarning")
@pytest.mark.parametrize(
    ("model", "backends"),
    [
        ("kws_dynrange", ["tflm", "litert"]),
        ("dtln_dynrange", ["armnn", "litert"]),
        ("face_detection_fp16", ["armnn", "xnnpack"]),
    ],
)
def test_a_model_split_over_two_real_backends_gives_the_same_result(shared, backend, runtime, model, backends):
    path, feeds = corpus(shared, model)
    loaded, tapped = runtime(lt.load(path), backends, debug=True), []
    layers = {each.guid: each for each in runtime.network.graph.layers}
    loaded.on_debug(lambda guid, slot, array: tapped.append(layers[guid].backend))
    results = loaded.run(dict(np.load(feeds)))
    assert set(tapped[len(np.load(feeds)) :]) == set(backends)
    for name, single in run(lt.load(path), backend(backends[1]), dict(np.load(feeds))).items():
        np.testing.assert_allclose(results[name], single, atol=1e-4 * np.abs(single).max())


@pytest.mark.filterwarnings("ignore::layertap.LayertapWarning")
def test_variables_keep_their_state_across_partitions(shared, backend, runtime):
    graph = lt.load(corpus(shared, "wakeword_jarvis_int8")[0])

    state = next(each.outputs[0].name for each in graph.operations if each.operator == "CONCATENATION")
    seen = []
    loaded = runtime(
        graph,
        ["armnn", "reference"],
        debug={each for each in graph.operations if each.outputs and each.outputs[0].name == state},
    )
    loaded.on_debug(lambda guid, slot, array: seen.append(array))
    for value in (5, 9):
        loaded.run({graph.inputs[0].name: np.full((1, 3, 40), value, np.int8)})
    assert (seen[1][0, 0] == 5).all() and (seen[1][0, -1] == 9).all()
    assert {each.backend for each in runtime.network.graph.operations} == {"armnn", "reference"}


def test_records_are_printed_unless_there_is_a_callback(runtime, capsys):
    loaded = runtime(chain("NEG", shape=(2, 1, 2)), ["litert"], debug=True)
    feeds = {"x": np.float32([1234567, 0, np.inf, 1e-5]).reshape(2, 1, 2)}
    loaded.run(feeds)
    assert capsys.readouterr().out.splitlines()[1] == (
        '{ "layerGuid": 2, "layerName": "t0", "outputSlot": 0, "shape": [2, 1, 2], "min": -inf, "max": -0, '
        '"data": [[[-1.23457e+06, -0]], [[-inf, -1e-05]]] }'
    )
    loaded.on_debug(lambda *tap: None)
    loaded.run(feeds)
    assert capsys.readouterr().out == ""


def test_a_record_longer_than_a_chunk_nests_correctly(runtime, capsys):
    x = np.random.default_rng(0).integers(-128, 128, (3, 7, 101, 67), np.int8)
    runtime(chain(shape=x.shape, dtype="int8"), ["reference"], debug=True).run({"x": x})
    assert json.loads(capsys.readouterr().out)["data"] == x.tolist()


@pytest.mark.parametrize("given", [True, False])
def test_no_tap_is_lost_or_leaves_its_folder(runtime, tmp_path, capsys, monkeypatch, given):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    build = lt.Builder()
    x = build.input("../../x", (2, 8))
    for name in ("a/b", "a%2Fb", "a_b", "/" + "é" * 400, "/" + "é" * 401, "s.slot1"):
        x = build.layer("ABS", x, name=name)
    for half in build.layer("SPLIT", 0, x, num_splits=2, name="s"):
        build.output(half)
    loaded = runtime(build.graph(), ["litert"], debug_to_file=tmp_path / "taps" if given else True)
    for _ in range(2):
        loaded.run({"../../x": X["x"]})
    printed = capsys.readouterr()
    assert printed.out == "" and str(loaded.debug_dir) in printed.err
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.parent for path in files} == {loaded.debug_dir} and len(files) == 18
    assert json.loads((loaded.debug_dir / "a_b.numpy").read_text())["layerName"] == "a_b"


def test_the_dump_folder_has_the_drivers_files_and_never_overwrites(tmp_path):
    for expected_id in (0, 1):
        with lt.Runtime(tmp_path) as runtime:
            loaded = runtime.load(lt.optimize(chain("ABS"), ["reference"]))
            for _ in range(3):
                loaded.run(X)
        assert loaded.id == expected_id
        requests = [f"{n}.dump_{side}0.dump" for n in (1, 2, 3) for side in ("Input", "Output")]
        own = {path.name for path in tmp_path.glob(f"{expected_id}_*")}
        assert own == {f"{expected_id}_{name}" for name in (*requests, "networkgraph.dot", "profiling.json")}
    markers = list(tmp_path.glob("*_getSupportedOperations.txt"))
    assert [each.name.startswith(each.read_text().strip()) for each in markers] == [True, True]
    profile = json.loads((tmp_path / "1_profiling.json").read_text())["ArmNN"]["inference_measurements_#1"]
    assert len(profile["Wall clock time_#1"]["raw"]) == 3


def test_a_failed_load_leaves_its_graph(cli, backend, tmp_path):
    backend("tflm")
    lt.save(chain("ABS", "SIGN"), tmp_path / "m.tflite")
    assert "Layer SIGN:0:1" in cli("run", "m.tflite", "-b", "tflm", "--dump-dir", "d", status=3).stderr
    assert [len(path.name.split("_")) for path in (tmp_path / "d").glob("*.dot")] == [3]


def test_a_failed_write_to_the_dump_folder_only_warns(runtime, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(lt.LayertapWarning, match="dump folder is incomplete"):
        loaded = runtime(chain("ABS"), ["reference"], tmp_path / "file/dumps")
        assert loaded.run(X)["t0"].min() > 0
        loaded.close()


def test_graphviz_renders_the_graph_with_names_as_text(runtime, tmp_path):
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    name, build = 'a"}|<b>\\l{&lt;', lt.Builder()
    build.output(build.layer("SOFTMAX", build.input("x", (2, 8)), name=name, beta=2.0))
    runtime(build.graph(), ["reference"], tmp_path, debug=True)
    drawn = json.loads(
        subprocess.run(["dot", "-Tjson", tmp_path / "0_networkgraph.dot"], capture_output=True, check=True).stdout
    )
    assert (len(drawn["objects"]), len(drawn["edges"])) == (5, 4)
    texts = [each["text"] for each in drawn["objects"][2]["_ldraw_"] if "text" in each]
    assert texts == ["SOFTMAX", "beta : 2.0", f"LayerName : {name}", "LayerType : SOFTMAX", "BackendID : reference"]


@pytest.mark.parametrize(
    ("name", "kinds"), [("reference", ["layer"] * 3), ("armnn", ["layer"] * 3), ("xnnpack", ["partition"])]
)
def test_profiles_say_what_was_timed(runtime, name, kinds):
    assert runtime(float_cnn(3), [name]).profile is None
    loaded = runtime(float_cnn(3), [name], profiling_enabled=True)
    loaded.warm_up(IMAGE)
    loaded.run(IMAGE), loaded.run(IMAGE)
    assert [span.kind for span in loaded.profile.spans] == kinds
    execute = json.loads(loaded.profile.armnn_json())["ArmNN"]["inference_measurements_#1"]["Execute_#4"]
    events = [event for key, event in execute.items() if "Workload_Execute" in key]
    assert len(events) == len(kinds) and events[0]["Wall clock time_#5"]["unit"] == "us"
    assert len(events[0]["Wall clock time_#5"]["raw"]) == 2 and min(events[0]["Wall clock time_#5"]["raw"]) > 0
    trace = json.loads(loaded.profile.trace_json())["traceEvents"]
    assert len(trace) == 2 * (len(kinds) + 1) and all(each["ph"] == "X" and each["dur"] > 0 for each in trace)
