"""Judging a recording: every format, partial dumps, and bad ones."""

import codecs
import itertools
import json
import pickle

import numpy as np
import pytest

import layertap as lt
from layertap.commands import demo
from layertap.dumps.matching import Matched
from layertap.dumps.reader import open_dump
from layertap.probing.probe import Probe, Suspect
from layertap.report.terminal.check import render

from helpers import blamed, float_cnn

PROBS = [0.122364, 0.149775, 0.521397, 0.100766, 0.105698]


def cases(shared, *kinds):
    for folder in sorted((shared / "faults").glob("*/")):
        answer = json.loads((folder / "case.json").read_text())
        if answer["kind"] in kinds:
            yield next(folder.glob("model.*")), folder, answer


def test_every_case_gives_its_answer_from_its_dump_alone(shared):
    for model, folder, answer in cases(shared, "kernel", "healthy"):
        result = lt.check(model, inputs=folder / "inputs.npz", observed=folder / "observed.npz")
        assert [each.tensors for each in result.findings] == [[name] for name in answer["culprits"]], render(result)
        assert result.verdict == ("fault" if answer["culprits"] else "ok")


def test_with_two_of_three_tensors_missing_the_culprit_is_covered_or_could_hide(shared, tmp_path):
    covered = []
    for (model, folder, answer), phase in itertools.product(cases(shared, "kernel", "healthy"), range(3)):
        graph, full = lt.load(model), np.load(folder / "observed.npz")
        order = [layer.outputs[0].name for layer in graph.operations]
        np.savez(tmp_path / "part.npz", **{name: full[name] for name in {*order[phase::3], order[-1]}})
        result = lt.check(graph, inputs=folder / "inputs.npz", observed=tmp_path / "part.npz")
        if not answer["culprits"]:
            assert not result.findings, render(result)
            continue
        culprit = order.index(answer["culprits"][0])
        covered.append(any(culprit in each.layers for each in result.findings))
        assert all(culprit in each.layers for each in result.findings), render(result)
        if not covered[-1]:
            assert max(each.could_hide for each in result.regions if culprit in each.layers) >= answer["error"]
            assert result.verdict == "incomplete"
    assert np.mean(covered) >= 0.8, covered


def test_final_outputs_alone_say_what_could_hide_and_what_to_dump_next(shared, tmp_path):
    folder = shared / "faults/healthy-int8-xnnpack"
    name = lt.load(folder / "model.tflite").outputs[0].name
    np.save(tmp_path / "result.npy", np.load(folder / "observed.npz")[name])
    result = lt.check(folder / "model.tflite", inputs=folder / "inputs.npz", observed=tmp_path / "result.npy")
    assert result.verdict == "incomplete" and result.regions[0].could_hide > 12 and len(result.observed.dump_next) == 3
    assert "could hide a fault of up to" in render(result) and "Dump next" in render(result)


@pytest.mark.parametrize(
    ("log", "records", "tolerance"),
    [
        ("cnn_float/debug", 10, 1e-5),
        ("cnn_float/debug_fp16", 12, 2e-3),
        ("cnn_uint8/debug", 10, 0),
        ("cnn_int8/debug", 10, 1),
        ("cnn_int8/debug_two_runs", 20, 1),
        ("rewrites_float/debug", 12, 1e-5),
        ("rewrites_float/debug_bf16", 13, 4e-3),
    ],
)
def test_arm_nns_logs_read_to_litert_values_and_pass(shared, log, records, tolerance):
    path = shared / f"samples/armnn/{log}.log"
    graph, expected = lt.load(path.with_name("model.tflite")), np.load(path.with_name("litert_ref.npz"))
    assert sum(map(len, open_dump(path))) == records
    for observation in Matched(graph, path):
        gaps = [
            np.abs(values - expected[t.name].astype(float)).max()
            for t, values in observation.values.items()
            if t.name in expected
        ]
        assert len(gaps) == (8 if "rewrites" in log else 7) and max(gaps) <= tolerance
    result = lt.check(graph, observed=path)
    assert (result.verdict, result.observed.unmatched) == ("ok", []), render(result)


def test_bare_inf_and_nan_are_read_and_named_as_overflow(shared):
    folder = shared / "samples/armnn/nonfinite_float"
    assert np.isnan(next(iter(open_dump(folder / "debug.log")))[-1].values).sum() == 1
    for log in ("debug.log", "debug_fp16.log"):
        assert blamed(lt.check(folder / "model.tflite", observed=folder / log)) == [("overflow", [0])]


@pytest.mark.parametrize(
    ("dump", "model", "probs"),
    [
        *(
            (f"android_nn/{release}", *each)
            for release in ("v21.02", "v24.05")
            for each in (("cnn_float", PROBS), ("cnn_uint8", [31, 38, 133, 26, 27]))
        ),
        *(
            (f"one/dumps/{name}", "cnn_float", PROBS)
            for name in ("output_v1_64bit.bin", "output_v1_32bit.bin", "output.0", "output")
        ),
        ("one/pkg_v1_0_tflite/metadata/tc/expected.h5", "cnn_float", PROBS),
        ("tflite_micro/cnn_int8_layers.bin", "cnn_int8", None),
    ],
)
def test_other_tools_dumps_read_to_their_values(shared, dump, model, probs):
    folder = shared / "samples/armnn" / model
    graph, x = lt.load(folder / "model.tflite"), np.load(folder / "input.npy")
    if dump.endswith(".h5"):
        pytest.importorskip("h5py")
    (observation,) = Matched(graph, shared / "samples" / dump)
    values = {tensor.name: each for tensor, each in observation.values.items()}
    np.testing.assert_allclose(values.pop("input", x), x, rtol=1e-5)
    for name, expected in ({"probs": [probs]} if probs else np.load(folder / "litert_ref.npz")).items():
        np.testing.assert_allclose(values[name], expected, atol=1e-6)
    assert not lt.check(graph, inputs=x, observed=shared / "samples" / dump).findings


@pytest.mark.parametrize("dump", ["outputs.json", "outputs_dir"])
def test_polygraphys_files_pass(shared, dump):
    pytest.importorskip("onnx")
    folder = shared / "samples/polygraphy"
    result = lt.check(folder / "model.onnx", inputs=folder / "inputs.json", observed=folder / dump)
    assert (result.verdict, result.samples) == ("ok", 2)
    assert next(iter(open_dump(folder / dump)))[-1].values[0] == pytest.approx(
        [0.309223, 0.224226, 0.241932, 0.224618], abs=1e-6
    )


@pytest.fixture(scope="module")
def recorded(backend):
    """The demo model, with its live fault at layer 4, and every tensor of one run."""
    graph = demo.model()
    x = np.random.default_rng(0).integers(-128, 128, graph.inputs[0].shape, np.int8)
    with lt.Runtime() as runtime:
        runtime.adopt(backend("litert-ref"))
        with Probe(Suspect(runtime, "litert-ref", lt.OptimizerOptions()), graph, True) as probe:
            seen = probe.run({"strip": x})
    return graph, {tensor: seen[tensor] for tensor in graph.producers()}


def _rows(tokens, width=16):
    return [tokens[start : start + width] for start in range(0, len(tokens), width)]


LOGS = {
    "printf": lambda name, v: f"{name}: {' '.join(map(str, v))} \n",
    "prefixed": lambda name, v: (
        f"\x1b[0;32mI (42) app: tensor {name} [{len(v)}] = {v}\x1b[0m\r\nI (43) wifi: 3 retries\r\n"
    ),
    "wrapped": lambda name, v: (
        f"12:00:01.5 -> {name}\n" + "".join(f"12:00:02.0 -> {str(row)[1:-1]},\n" for row in _rows(v)) + "ok\n"
    ),
    "c array": lambda name, v: (
        f"const int8_t {name}[{len(v)}] = {{\n"
        + "".join("  " + "".join(f"0x{b & 255:02x}, " for b in row) + "\n" for row in _rows(v))
        + "};\n"
    ),
    "bare hex": lambda name, v: (
        f"{name}:\n" + "".join(" ".join(f"{b & 255:02X}" for b in row) + "\n" for row in _rows(v))
    ),
    "widened hex": lambda name, v: f"{name}=" + ",".join(f"0x{b & 0xFFFFFFFF:x}" for b in v) + "\n",
    "unsigned": lambda name, v: f"{name} {' '.join(str(b & 255) for b in v)}\n",
}


@pytest.mark.parametrize(
    ("style", "encoding"), [*((style, "utf-8") for style in LOGS), ("printf", "utf-16"), ("printf", "utf-8-sig")]
)
def test_serial_logs_in_every_style_give_the_same_verdict(recorded, tmp_path, style, encoding):
    graph, values = recorded
    text = "booting rev 2\n" + "".join(
        LOGS[style](tensor.name, each.ravel().tolist()) for tensor, each in values.items()
    )
    (tmp_path / "serial.log").write_bytes(codecs.encode(text, encoding))
    result = lt.check(graph, observed=tmp_path / "serial.log")
    assert (blamed(result), result.observed.matched, result.samples) == ([("kernel", [4])], 7, 1), render(result)


@pytest.mark.parametrize("style", ["%f", "%g", "%.3e"])
def test_printed_floats_are_judged_by_their_digits(tmp_path, backend, style):
    graph = float_cnn(3)
    with lt.Runtime() as runtime, Probe(Suspect(runtime, "reference", lt.OptimizerOptions()), graph, True) as probe:
        seen = probe.run({"x": np.random.default_rng(0).normal(size=(1, 8, 8, 3)).astype(np.float32)})
    for fault, found in ((0, []), (0.05, [("kernel", [2])])):
        lines = (
            f"{t.name}: {' '.join(style % each for each in v.ravel() + fault * (t.name == 't2'))}\n"
            for t, v in seen.items()
        )
        (tmp_path / "out.txt").write_text("".join(lines))
        result = lt.check(graph, observed=tmp_path / "out.txt")
        assert (blamed(result), result.precision) == (found, "float32"), render(result)


@pytest.mark.parametrize(
    ("change", "assumed"),
    [
        (lambda t, v: t.real(v).astype(np.float32), "real values"),
        (lambda t, v: v.view(np.uint8), "bit for bit"),
        (lambda t, v: v.view(np.uint8) ^ 0x80, "128 added"),
        (lambda t, v: v.transpose(0, 3, 1, 2), "NCHW"),
        (lambda t, v: t.real(v).astype(np.float32).transpose(0, 3, 1, 2), "NCHW"),
    ],
)
@pytest.mark.parametrize("suffix", [".npy", ".raw"])
def test_other_types_and_layouts_are_recognised_and_stated(recorded, tmp_path, change, assumed, suffix):
    graph, values = recorded
    for tensor, each in values.items():
        changed, path = change(tensor, each), tmp_path / (tensor.name + suffix)
        np.save(path, changed) if suffix == ".npy" else changed.tofile(path)
    result = lt.check(graph, observed=tmp_path)
    assert blamed(result) == [("kernel", [4])], render(result)
    assert assumed in render(result) or (suffix, assumed) == (".raw", "bit for bit")


def test_qualcomms_results_come_with_their_input_list(recorded, tmp_path):
    graph, values = recorded
    (tmp_path / "input_list.txt").write_text("#mask\nstrip:=/data/local/tmp/in.raw\n" * 2)
    for number, (tensor, each) in itertools.product(range(2), values.items()):
        path = tmp_path / ("in.raw" if tensor.name == "strip" else f"output/Result_{number}/_{tensor.name}_native.raw")
        path.parent.mkdir(parents=True, exist_ok=True)
        each.tofile(path)
    result = lt.check(graph, observed=tmp_path / "output")
    assert (blamed(result), result.samples) == ([("kernel", [4])], 2)


def test_a_debug_to_file_folder_is_read(shared, tmp_path):
    folder = shared / "samples/armnn/cnn_int8"
    for line in (folder / "debug.log").read_text().splitlines():
        (tmp_path / f"{json.loads(line)['layerName']}.numpy").write_text(line)
    assert lt.check(folder / "model.tflite", observed=tmp_path).verdict == "ok"


def test_indices_match_and_a_map_settles_the_rest(recorded, tmp_path):
    graph, values = recorded
    arrays = list(values.values())
    np.savez(
        tmp_path / "d.npz",
        input_0=arrays[0],
        blob=arrays[5],
        **{f"layer_{i}": arrays[i + 1] for i in (0, 1, 2, 3, 5, 6)},
    )
    result = lt.check(graph, observed=tmp_path / "d.npz")
    assert result.observed.unmatched == ["blob"] and "Not matched (see --map): blob" in render(result)
    (tmp_path / "map.txt").write_text("# dump, model\r\nblob = upsample\r\n")
    assert blamed(lt.check(graph, observed=tmp_path / "d.npz", map=tmp_path / "map.txt")) == [("kernel", [4])]


def test_a_log_cut_anywhere_is_never_ok(shared, tmp_path):
    folder = shared / "samples/armnn/cnn_int8"
    text = (folder / "debug_two_runs.log").read_text()
    for length in (5000, len(text) // 2 - 12, len(text) - 12):
        (tmp_path / "cut.log").write_text(text[:length])
        result = lt.check(folder / "model.tflite", observed=tmp_path / "cut.log")
        assert result.verdict == "incomplete" and "cut off" in render(result)


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("stem.raw", bytes(100), "has 100 bytes"),
        ("d.pkl", pickle.dumps({"stem": 1}), "is a pickle"),
        ("d.log", b"alpha: 1 2 3\nbeta: 4 5 6\n", "Nothing in"),
        ("d.log", b"stem: 1 2 3\nmask: 4 5 6\n", "has 3 values"),
        ("d.json", b'{"outputs": {"stem": {"tensor": "gAJ9", "polygraphy_class": "Tensor"}}}', "never loaded"),
    ],
)
def test_bad_dumps_are_status_2(cli, tmp_path, name, content, says):
    lt.save(demo.model(), tmp_path / "m.tflite")
    (tmp_path / name).write_bytes(content)
    assert says in cli("check", "m.tflite", "--observed", name, status=2).stderr


def test_another_models_dump_is_never_ok(shared):
    for (model, folder, _), (_, other, _) in itertools.permutations(list(cases(shared, "kernel", "healthy")), 2):
        try:
            assert lt.check(model, inputs=folder / "inputs.npz", observed=other / "observed.npz").verdict == "fault"
        except lt.InputError as error:
            assert "observed.npz" in str(error)


def test_one_file_of_an_android_dump_is_a_dump(shared):
    folder = shared / "samples/armnn/cnn_float"
    dump = min((shared / "samples/android_nn/v21.02").rglob("*.dump_Output0.dump"))
    result = lt.check(folder / "model.tflite", inputs=folder / "input.npy", observed=dump)
    assert result.observed.matched == 1
    assert not result.findings
