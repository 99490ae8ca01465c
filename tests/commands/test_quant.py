import csv
import json
import signal
import subprocess
import sys
import time
from dataclasses import asdict, replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from click.testing import CliRunner
from quantizing import meaning, plant, quantized_by_onnx_runtime, swap

import layertap as lt
from layertap.cli import main
from layertap.commands.quant import statistics
from layertap.commands.quant.mistakes import mistakes
from layertap.graph import Constant
from layertap.inputs import InputOptions, gather


def corpus_pair(shared, name):
    models = (lt.load(shared / f"corpus/tflite/{name}_{kind}.tflite") for kind in ("int8", "float"))
    return *models, shared / f"corpus/feeds/{name}_int8.npz"


@pytest.mark.parametrize(("case", "kind"), [("quant-bias-scale", "bias"), ("quant-range-too-narrow", "clipping")])
def test_known_cases(shared, case, kind):
    folder = shared / "faults" / case
    result = lt.quant(folder / "model.tflite", folder / "float.tflite", folder / "inputs.npz")
    culprits = json.loads((folder / "case.json").read_text())["culprits"]
    assert [(each.kind, each.tensors) for each in result.findings] == [(kind, culprits)]


@pytest.mark.parametrize("kind", ["clipping", "coarse", "weights", "bias"])
@pytest.mark.parametrize(("name", "index"), [("resnet8", 0), ("resnet8", 4), ("vww", 2), ("vww", 9), ("anomaly", 1)])
def test_a_planted_fault_comes_first(shared, name, index, kind):
    graph, twin, feeds = corpus_pair(shared, name)
    plant(graph, graph.operations[index], kind)
    first = lt.quant(graph, twin, feeds).findings[0]
    assert (first.kind, first.layers) == (kind, [index])


@pytest.mark.parametrize("name", ["resnet8", "vww", "anomaly", "mnist_lstm"])
def test_healthy_pairs_have_no_finding(shared, name):
    graph, twin, feeds = corpus_pair(shared, name)
    assert lt.quant(graph, twin, feeds).verdict == lt.quant(graph, None, feeds).verdict == "ok"
    assert not mistakes(graph)


@pytest.mark.parametrize("factor", [20, 1 / 255])
def test_wrong_preprocessing_is_blamed_on_the_input(resnet, factor):
    model, twin, x, _ = resnet
    assert [each.kind for each in lt.quant(model, twin, x[:8] * factor).findings] == ["input"]


def test_a_range_is_judged_without_a_twin(shared):
    folder = shared / "faults/quant-range-too-narrow"
    (found,) = lt.quant(folder / "model.tflite", inputs=folder / "inputs.npz").findings
    assert (found.kind, found.tensors) == ("clipping", ["t5"])


def test_accuracy(resnet):
    model, twin, x, y = resnet
    result = lt.quant(model, twin, x, "litert-ref", labels=y)
    assert (result.verdict, result.accuracy) == ("ok", {"float": 144 / 200, "quantized": 142 / 200})


@pytest.fixture(params=["statistics.blocked", "_loop.compiled"])
def loop(request):
    module, name = request.param.split(".")
    return getattr(pytest.importorskip(f"layertap.commands.quant.{module}", exc_type=ImportError), name)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("first", [False, True])
def test_each_loop_gives_the_same_sums(loop, dtype, first):
    random, tensor = np.random.default_rng(0), lt.Tensor("t", (2, 37, 9, 13), dtype, lt.Quantization(0.01, 3))
    own, twin = random.normal(0, 1, (2, *tensor.shape)).astype(np.float32)
    stored, (low, high) = tensor.stored(own), statistics.span(tensor)[2:]
    found, noise = statistics.measure(tensor, stored, own, twin, first, 0, loop), (own - tensor.real(stored)) ** 2
    clipped = np.sum((own < low - 0.005) | (own > high + 0.005))
    ends = [clipped, -own.min(), own.max(), own.size, -int(stored.min()), stored.max()]
    assert found.sums[statistics.CLIPPED :] == pytest.approx(ends)
    assert found.channels == pytest.approx(noise.sum((0, 2, 3) if first else (0, 1, 2)), rel=1e-3)
    own[1, 2, 3, 4] = np.nan
    assert np.isnan(statistics.measure(tensor, stored, own, twin, first, 0, loop).sums[statistics.OWN])


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("where", ["stored", "own", "twin"])
@pytest.mark.parametrize("position", [0, 1500, 2078])
def test_each_loop_lets_nan_and_infinity_reach_the_sums(loop, bad, where, position):
    arrays = {name: np.linspace(-2, 1, 2079, dtype=np.float32) for name in ("stored", "own", "twin")}
    tensor = lt.Tensor("t", (2079,), "float32")
    clean = statistics.measure(tensor, *arrays.values(), False, 0, loop).sums
    assert np.isfinite(clean).all()
    peaks = [statistics.LOWEST, statistics.HIGHEST, statistics.LOW_LEVEL, statistics.HIGH_LEVEL]
    assert clean[peaks].tolist() == [2, 1, 2, 1]
    arrays[where][position] = bad
    with np.errstate(all="ignore"):
        sums = statistics.measure(tensor, *arrays.values(), False, 0, loop).sums
    noise = sums[(statistics.ACCUMULATED if where == "twin" else statistics.OWN) + 1]
    assert np.isnan(noise) if np.isnan(bad) else noise == np.inf


def test_figures_match_float64(resnet, monkeypatch, loop):
    monkeypatch.setattr("layertap.commands.quant.command.fastest", lambda: loop)
    model, twin, x, _ = resnet
    result = lt.quant(model, twin, x[:10], "litert-ref")

    def tensors(path):
        runner = Interpreter(
            str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF, experimental_preserve_all_tensors=True
        )
        runner.allocate_tensors()
        details, found = runner.get_tensor_details(), []
        for sample in x[:10, None]:
            stored = sample if path == twin else (sample - 128).astype(np.int8)
            runner.set_tensor(runner.get_input_details()[0]["index"], stored)
            runner.invoke()
            found.append([runner.get_tensor(each["index"]).astype(np.float64) for each in details])
        return {
            each["name"]: (np.stack(values) - each["quantization"][1]) * (each["quantization"][0] or 1)
            for each, *values in zip(details, *found, strict=True)
        }

    ours, theirs = tensors(model), tensors(twin)
    for row in result.layers[1:]:
        a, b = theirs[row.twin], ours[row.tensors[0]]
        assert row.sqnr_db == pytest.approx(10 * np.log10(np.sum(a**2) / np.sum((a - b) ** 2)), abs=0.01)
        assert row.cosine == pytest.approx(np.sum(a * b) / np.sqrt(np.sum(a**2) * np.sum(b**2)), abs=1e-5)
        assert (row.max_error, row.mean_error) == pytest.approx((np.abs(a - b).max(), np.abs(a - b).mean()), rel=1e-3)
    add = next(layer for layer in lt.load(model).operations if layer.operator == "ADD")
    row = next(row for row in result.layers if row.index == add.index)
    exact = np.maximum(sum(ours[each.name] for each in add.inputs), 0)
    noise = (exact - ours[add.outputs[0].name]) ** 2
    assert row.own_sqnr_db == pytest.approx(10 * np.log10(np.sum(exact**2) / noise.sum()), abs=0.01)
    assert row.worst_channel == noise.sum((0, 1, 2, 3)).argmax()
    assert row.worst_sample == (noise.sum((1, 2, 3, 4)) / (exact**2).sum((1, 2, 3, 4))).argmax()


def test_twins_match_through_renaming_and_inserted_layers(shared):
    x = np.random.default_rng(0).random((8, 16, 16, 3), np.float32)
    result = lt.quant(shared / "pairs/renamed_int8.tflite", shared / "pairs/renamed_float.tflite", x)
    assert (result.verdict, result.unmatched) == ("ok", [])


def test_onnx_twins_match_through_folded_activations(shared):
    pytest.importorskip("onnxruntime")
    pair = shared / "pairs/vww_qdq.onnx", shared / "pairs/vww_float.onnx"
    result = lt.quant(*pair, shared / "corpus/inputs/cat.jpg", mean=0, std=255)
    assert (result.verdict, result.unmatched) == ("ok", [])
    assert lt.quant(*pair, shared / "corpus/inputs/cat.jpg", mean=0, std=1).findings[0].kind == "input"


def test_qoperator_without_a_twin(shared):
    pytest.importorskip("onnxruntime")
    name = "shufflenet_v2_qoperator"
    assert not lt.quant(shared / f"corpus/onnx/{name}.onnx", inputs=shared / f"corpus/feeds/{name}.npz").findings


@pytest.mark.parametrize("pair", [("mobilenet_v1_025_uint8", "mobilenet_v1_025_float"), ("vww_int8", "resnet8_float")])
def test_another_network_is_refused(shared, pair):
    with pytest.raises(lt.InputError, match="different network"):
        lt.quant(*(shared / f"corpus/tflite/{name}.tflite" for name in pair))


def test_sensitivity_keeps_the_culprit_in_float(shared):
    folder = shared / "faults/quant-bias-scale"
    result = lt.quant(folder / "model.tflite", folder / "float.tflite", folder / "inputs.npz", sensitivity=True)
    assert result.keep_in_float == [next(row.twin for row in result.layers if row.tensors == ["t8"])]


def test_info_finds_a_wrong_bias_scale(shared):
    graph, *_ = corpus_pair(shared, "resnet8")
    layer = graph.operations[1]
    swap(layer, 2, meaning(layer.inputs[2]), lt.Quantization(layer.inputs[2].quantization.scale * 4))
    assert [(each.index, each.problem[:25]) for each in mistakes(graph)] == [(1, "the bias scale is 4 times")]


def test_bad_samples_are_named_and_skipped(resnet, tmp_path):
    model, twin, x, y = resnet
    for i, sample in enumerate([x[0], x[1] * np.nan, x[2], x[3]]):
        (folder := tmp_path / "data" / str(y[i])).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{i}.npy", sample)
    (folder / "3.npy").write_bytes(b"\x93NUMPY")
    data, outputs = tmp_path / "data", ["--json", tmp_path / "r.json", "--csv", tmp_path / "r.csv"]
    run = CliRunner().invoke(
        main, [*map(str, ["quant", model, "--float", twin, "-i", data, "--labels", data, *outputs])]
    )
    result, clean = json.loads((tmp_path / "r.json").read_text()), lt.quant(model, twin, x[[0, 2]], labels=y[[0, 2]])
    assert (run.exit_code, result["format"], result["accuracy"]) == (3, "layertap.quant/1", clean.accuracy)
    assert all(text in run.output for text in ("Skipped 2 samples", "1.npy", "3.npy"))
    with open(tmp_path / "r.csv") as file:
        assert [float(row["sqnr_db"]) for row in csv.DictReader(file)] == pytest.approx(
            [r.sqnr_db for r in clean.layers]
        )


@pytest.mark.parametrize(("labels", "says"), [([1, 2], "2 labels for 3"), ([1, 2, 10], "from 0 to 9")])
def test_labels_must_line_up(resnet, labels, says):
    with pytest.raises(lt.InputError, match=says):
        lt.quant(*resnet[:2], resnet[2][:3], labels=labels)


def test_ctrl_c_gives_the_samples_so_far(resnet):
    def progress(done, _):
        if done == 16:
            raise KeyboardInterrupt

    result = lt.quant(*resnet[:3], progress=progress)
    assert (result.interrupted, result.samples, result.verdict) == (True, 16, "incomplete")
    assert result.layers == lt.quant(*resnet[:3], samples=16).layers


def test_processes_give_the_same_figures(resnet):
    assert lt.quant(*resnet[:3], jobs=2) == lt.quant(*resnet[:3], jobs=1)


def test_check_in_processes_gives_the_same_result(resnet, shared):
    model, _, x, _ = resnet
    one, two = (asdict(lt.check(model, inputs=x[:6], jobs=jobs)) for jobs in (1, 2))
    assert two == one


def test_a_cluster_gives_the_same_figures_when_a_worker_dies(resnet):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "dask", "worker", address, "--no-nanny", "--no-dashboard", "--nthreads", "1"]
        workers = [subprocess.Popen([*command, "--host", "127.0.0.1"], stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            deadline = time.monotonic() + 60
            while len(cluster.scheduler.workers) < 2 and time.monotonic() < deadline:
                time.sleep(0.1)
            result = lt.quant(*resnet[:3], scheduler=address, progress=lambda done, _: done == 40 and workers[0].kill())
            assert workers[0].wait(5) == -signal.SIGKILL
            assert lt.check(resnet[0], inputs=resnet[2][:2], scheduler=address).verdict == "ok"
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert result == lt.quant(*resnet[:3], jobs=1)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_onnx_runtimes_quantizer_gives_a_healthy_model_and_takes_our_names(shared, tmp_path, form):
    twin, model = shared / "pairs/vww_float.onnx", tmp_path / "q.onnx"
    pictures = [shared / f"corpus/inputs/{name}.jpg" for name in ("cat", "owl", "pets")]
    samples = list(gather(lt.load(twin), pictures, InputOptions(mean=0, std=255)))

    def quantized(**options):
        quantized_by_onnx_runtime(twin, model, samples, form, "QUInt8", **options)
        return lt.quant(model, twin, samples, sensitivity=not options)

    result = quantized()
    assert (result.verdict, result.unmatched) == ("ok", [])
    assert quantized(nodes_to_exclude=result.keep_in_float).layers[-1].sqnr_db > result.layers[-1].sqnr_db


def test_random_inputs_blame_no_range(shared):
    result = lt.quant(shared / "corpus/tflite/vww_int8.tflite", samples=20)
    assert (result.verdict, result.findings) == ("incomplete", [])


def test_check_in_processes_names_the_same_fault(shared):
    model = shared / "faults/litert-ref-int8-bilinear-drift/model.tflite"
    one, two = (lt.check(model, "litert-ref", samples=4, jobs=jobs) for jobs in (1, 2))
    assert two.findings == one.findings != []
    assert two.layers == one.layers


def test_a_lingering_view_does_not_stop_the_next_sample(resnet, monkeypatch):
    kept, clean = [], lt.quant(*resnet[:3], samples=3)

    def hoarding(*arguments):
        kept.append(arguments)
        statistics.fastest()(*arguments)

    monkeypatch.setattr("layertap.commands.quant.command.fastest", lambda: hoarding)
    assert lt.quant(*resnet[:3], samples=3) == clean


@pytest.mark.parametrize(
    ("dtype", "top", "kinds"), [("float16", None, set()), ("int8", 127, set()), ("int4", 7, {"weights"})]
)
def test_weights_behind_a_dequantize_have_a_twin(resnet, dtype, top, kinds):
    graph = lt.load(resnet[1])
    for layer in (each for each in graph.operations if each.operator == "CONV_2D"):
        old = layer.inputs[1]
        scales = top and lt.Quantization(np.abs(old.data).max((1, 2, 3)) / top)
        stored = lt.Tensor(f"{old.name} stored", old.shape, dtype, scales)
        stored = replace(stored, constant=Constant(stored.stored(old.data.astype(float))))
        layer.inputs[1] = lt.Tensor(old.name, old.shape, "float32")
        graph.layers.insert(1, lt.Layer("DEQUANTIZE", [stored], [layer.inputs[1]], name=old.name, version=2))
    result = lt.quant(graph, resnet[1], resnet[2][:8])
    assert (result.unmatched, {each.kind for each in result.findings}) == ([], kinds)


@pytest.mark.parametrize(("kind", "factor"), [("clipping", 0.04), ("coarse", 100)])
def test_a_range_planted_in_an_onnx_layer(shared, tmp_path, kind, factor):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(shared / "pairs/vww_qdq.onnx")
    last = [node for node in model.graph.node if node.op_type == "Conv"][-1]
    quantize = next(node for node in model.graph.node if node.input[0] == last.output[0])
    scale = next(each for each in model.graph.initializer if each.name == quantize.input[1])
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32(factor), scale.name))
    onnx.save(model, tmp_path / "q.onnx")
    data = shared / "corpus/inputs/cat.jpg"
    first = lt.quant(tmp_path / "q.onnx", shared / "pairs/vww_float.onnx", data, mean=0, std=255).findings[0]
    assert (first.kind, first.tensors) == (kind, [quantize.output[0]])


def test_a_folded_batch_normalization_joins_its_convolution(shared, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(shared / "pairs/vww_float.onnx")
    graph, arrays = model.graph, onnx.numpy_helper
    position, conv = next((i, node) for i, node in enumerate(graph.node) if node.op_type == "Conv")
    weights, bias = (next(each for each in graph.initializer if each.name == name) for name in conv.input[1:])
    gain = np.linspace(0.5, 3, weights.dims[0], dtype=np.float32)
    for each, divisor in ((weights, gain[:, None, None, None]), (bias, gain)):
        each.CopyFrom(arrays.from_array(arrays.to_array(each) / divisor, each.name))
    graph.initializer.extend(map(arrays.from_array, (gain, gain * 0, gain**0), ("gain", "zeros", "ones")))
    operands = ["raw", "gain", "zeros", "zeros", "ones"]
    graph.node.insert(position + 1, onnx.helper.make_node("BatchNormalization", operands, [conv.output[0]]))
    conv.output[0] = "raw"
    onnx.save(model, tmp_path / "f.onnx")
    result = lt.quant(
        shared / "pairs/vww_qdq.onnx", tmp_path / "f.onnx", shared / "corpus/inputs/cat.jpg", mean=0, std=255
    )
    assert (result.verdict, result.unmatched) == ("ok", [])
