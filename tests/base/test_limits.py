"""Past a stated limit, a quick and clear refusal: each under a cap on memory and on processor time."""

import resource
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from firmware import need

import layertap as lt
from layertap.base import limits
from layertap.generators.tflite.control import body

from helpers import chain, with_values


@pytest.fixture
def capped(cli):
    def run(*arguments, status=2, gigabytes=1):
        def cap():
            resource.setrlimit(resource.RLIMIT_DATA, (gigabytes << 30,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (90, 90))

        done = cli(*arguments, status=status, preexec_fn=cap)
        return done.stdout + done.stderr

    return run


@pytest.fixture
def model(tmp_path):
    lt.save(chain("ABS"), tmp_path / "m.tflite")
    return "m.tflite"


def test_tensor_size(capped, tmp_path):
    huge = lt.Tensor("x", (2**20, 2**20), "float32")
    graph = chain("ABS")
    graph.replace_uses({graph.inputs[0]: huge})
    graph.layers[0].outputs = [huge]
    lt.save(graph, tmp_path / "m.tflite")
    assert "m.tflite: tensor 'x' has the shape [1048576, 1048576], and the limit is" in capped("check", "m.tflite")


def test_a_shape_given_by_the_user(capped, tmp_path):
    lt.save(chain("ABS", shape=(None, None)), tmp_path / "m.tflite")
    assert "Give a smaller --shape" in capped("check", "m.tflite", "--shape", "x=100000,100000")


def test_a_layer_that_would_expand_its_input_beyond_all_bounds(capped, tmp_path):
    build = lt.Builder()
    build.output(build.layer("TILE", build.input("x", (2, 8)), [2, 2], name="y"))
    layer = (graph := build.graph()).operations[0]
    layer.inputs[1] = with_values(layer.inputs[1], np.int32([7000, 7000]))
    lt.save(graph, tmp_path / "m.tflite")
    np.savez(tmp_path / "d.npz", x=np.ones((2, 8), "f"), y=np.ones((4, 16), "f"))
    assert "the limit is 8,388,608 elements" in capped("check", "m.tflite", "--observed", "d.npz", status=3)


def nested(depth):
    inner = body([((1,), "float32")], lambda build, x: [build.layer("ABS", x)])
    for _ in range(depth):
        x = lt.Tensor("x", (1,), "float32")
        y, graph = replace(x, name="y"), chain("ABS", shape=(1,))
        call = lt.Layer("STABLEHLO_COMPOSITE", [x], [y], subgraphs={"decomposition_subgraph_index": inner})
        graph.layers = [graph.layers[0].copy(outputs=[x]), call, graph.layers[-1].copy(inputs=[y])]
        inner = graph
    return inner


@pytest.mark.parametrize(("depth", "status"), [(limits.NESTING, 0), (limits.NESTING + 1, 2), (3000, 2)])
def test_nesting(capped, tmp_path, depth, status):
    lt.save(nested(depth), tmp_path / "m.tflite")
    assert ("deeper than the limit" in capped("run", "m.tflite", "-b", "reference", status=status)) == bool(status)


def test_an_onnx_function_that_calls_itself(capped, tmp_path):
    function = '<domain: "local", opset_import: ["": 17, "local": 1]> again (a) => (b) { b = local.again(a) }'
    pytest.importorskip("onnx_models").save(
        tmp_path / "m.onnx", "(float[2] x) => (float[2] y) { y = local.again(x) }", functions=function
    )
    assert "m.onnx is a truncated or damaged" in capped("check", "m.onnx")


@pytest.mark.parametrize("use", [["-i"], ["--observed"]])
def test_zip_expansion(capped, model, tmp_path, use):
    with (
        zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("x.npy", "w") as member,
    ):
        np.lib.format.write_array(member, np.zeros((2**22 + 1, 2, 8), np.float32))
    assert "x.npz is too large: it expands" in capped("check", model, *use, "x.npz")


def test_a_header_that_promises_more_than_its_file_holds(capped, model, tmp_path):
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (2**32,)})
    assert "is cut short" in capped("check", model, "--observed", "x.npz")


def test_line_length(capped, model, tmp_path):
    with open(tmp_path / "d.log", "wb") as stream:
        stream.write(b"t0: " + b"1, " * 2000)
        stream.truncate(limits.LINE_CHARACTERS + 1)
    assert "d.log has a line of over" in capped("check", model, "--observed", "d.log", gigabytes=2)


def test_loop_iterations(capped, tmp_path):
    carried, build = [((1,), "float32")], lt.Builder()
    go_on = body(carried, lambda build, x: [build.layer("GREATER", x, 0.5)])
    step = body(carried, lambda build, x: [x])
    build.output(build.layer("WHILE", build.input("x", (1,)), cond_subgraph_index=go_on, body_subgraph_index=step))
    lt.save(build.graph(), tmp_path / "m.tflite")
    np.save(tmp_path / "x.npy", np.float32([1]))
    assert "after 100,000 iterations" in capped("run", "m.tflite", "-b", "reference", "-i", "x.npy", status=3)
    np.savez(tmp_path / "d.npz", x=np.float32([1]), **{build.graph().outputs[0].name: np.float32([1])})
    assert lt.check(tmp_path / "m.tflite", observed=tmp_path / "d.npz").layers[0].note.endswith("1,000 iterations")


def test_mutated_files_give_a_result_or_a_clear_error():
    need("gcc")
    for module in ("onnx", "h5py"):
        pytest.importorskip(module)
    done = subprocess.run(
        [sys.executable, Path(__file__).parents[1] / "fuzzing.py", "1500"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "'result'" in done.stdout and "'clear error'" in done.stdout


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = {name: each for name, each in vars(limits).items() if name.isupper()}
    assert [
        name for name, each in stated.items() if f"{each:,}" not in page and f"2^{each.bit_length() - 1}" not in page
    ] == []
