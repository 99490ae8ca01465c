"""Plain logs with misprints, stale folders, inputs that are not the device's, and models compiled for Ethos-U."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import layertap as lt
from layertap.commands.instrument import instrumented
from layertap.report.terminal.check import render

from helpers import blamed, corpus, float_cnn, offset, planted, run


@pytest.fixture
def kws(shared, backend):
    path, feeds = corpus(shared, "kws_int8")
    graph, sample = lt.load(path), dict(np.load(feeds))
    values = sample | run(instrumented(graph)[0], backend("litert"), sample)
    layers = {f"layer_{layer.index}": values[layer.outputs[0].name] for layer in graph.operations}
    return path, {"input_0": values[graph.inputs[0].name].copy(), **layers}


@pytest.fixture
def cnn(tmp_path, backend):
    lt.save(graph := float_cnn(3), path := tmp_path / "m.tflite")
    x = np.random.default_rng(0).uniform(0, 1, (1, 8, 8, 3)).astype(np.float32)
    return path, x, run(instrumented(graph)[0], backend("litert"), {"x": x})


def logged(folder, records, form="%d"):
    lines = (f"{name}: {' '.join(form % value for value in values.flat)}\n" for name, values in records.items())
    (folder / "console.log").write_text("".join(lines))
    return folder / "console.log"


@pytest.mark.parametrize("name", ["input_0", "layer_0", "layer_3", "layer_8", "layer_11"])
@pytest.mark.parametrize("change", [40, -7])
def test_one_misprinted_value_is_no_finding(kws, tmp_path, name, change):
    path, records = kws
    values = records[name] = records[name].copy()
    at = np.argmin(np.abs(values.astype(int) + 40))
    values.flat[at] += change
    result = lt.check(path, observed=logged(tmp_path, records))
    assert not result.findings, render(result)


def test_one_wrong_value_that_the_next_layer_really_read_is_a_finding(backend, tmp_path):
    graph, x = float_cnn(3), np.random.default_rng(0).normal(size=(1, 8, 8, 3)).astype(np.float32)
    lone = np.zeros((1, 8, 8, 4), np.float32)
    lone[0, 4, 4, 1] = 0.5
    values = run(instrumented(graph)[0], planted(backend("litert"), {"t1": offset(lone[0])}), {"x": x})
    assert blamed(lt.check(graph, inputs=x, observed=logged(tmp_path, values, "%f"))) == [("kernel", [1])]


@pytest.mark.parametrize("digits", [3, 4, 6, 9])
def test_significant_digits_are_allowed_for_and_no_more(cnn, tmp_path, digits):
    path, x, values = cnn
    assert lt.check(path, inputs=x, observed=logged(tmp_path, values, f"%.{digits}g")).verdict == "ok"
    wrong = values | {"t2": values["t2"] * np.float32(1 + 200 * 10.0 ** -min(digits, 5))}
    assert blamed(lt.check(path, inputs=x, observed=logged(tmp_path, wrong, f"%.{digits}g"))) == [("kernel", [2])]


def test_state_is_followed_through_a_reboot(shared, tmp_path):
    case = shared / "cases/dumps/firmware-keeps-state"
    (tmp_path / "console.log").write_text(2 * (case / "m55-5.log").read_text())
    result = lt.check(case / "probe.tflite", observed=tmp_path / "console.log")
    assert (result.verdict, result.samples) == ("ok", 10) and "kept its state" in render(result)
    assert lt.check(case / "probe.tflite", observed=tmp_path / "console.log", stateful=True).verdict == "fault"


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (lambda x: x[..., ::-1], "channels reversed"),
        (lambda x: x * 255, "divided by 255"),
        (lambda x: 2 * x - 1, "from -1..1 to 0..1"),
        (lambda x: x.transpose(0, 3, 1, 2).reshape(x.shape), "NCHW layout"),
    ],
)
def test_an_input_that_the_device_did_not_get_is_named(cnn, tmp_path, given, says):
    path, x, values = cnn
    np.savez(tmp_path / "d.npz", **values)
    result = lt.check(path, inputs=given(x), observed=tmp_path / "d.npz")
    assert result.verdict == "incomplete" and says in result.observed.doubts[0]


def test_a_dump_of_another_input_is_not_ok(cnn, tmp_path):
    path, x, values = cnn
    np.savez(tmp_path / "d.npz", x=x, **values)
    assert lt.check(path, inputs=x, observed=tmp_path / "d.npz").verdict == "ok"
    result = lt.check(path, inputs=1 - x, observed=tmp_path / "d.npz")
    assert result.verdict == "incomplete" and "stale" in render(result)
    assert "channels reversed" in render(lt.check(path, inputs=x[..., ::-1], observed=tmp_path / "d.npz"))
    assert lt.check(path, inputs=x + np.float32(0.002), observed=tmp_path / "d.npz").verdict == "ok"


def test_files_from_two_runs_are_named(cnn, tmp_path):
    path, x, values = cnn
    (folder := tmp_path / "dump").mkdir()
    for name, array in values.items():
        np.save(folder / name, array)
    values["t1"].tofile(folder / "t1.raw")
    assert lt.check(path, inputs=x, observed=folder).verdict == "ok"
    os.utime(folder / "t0.npy", (0, (folder / "t1.npy").stat().st_mtime - 86400))
    result = lt.check(path, inputs=x, observed=folder)
    assert result.verdict == "incomplete" and "'t0.npy', are 24 hours older" in render(result)
    (values["t1"] + 1).tofile(folder / "t1.raw")
    with pytest.raises(lt.InputError, match=r"'t1\.npy' and 't1\.raw' are both"):
        lt.check(path, inputs=x, observed=folder)


@pytest.mark.parametrize(("value", "says"), [(np.nan, "1 NaN"), (1e6, "out of the range")])
def test_reals_that_no_integer_stands_for_are_named(kws, tmp_path, value, says):
    path, records = kws
    real = lt.load(path).operations[2].outputs[0].real(records["layer_2"]).astype(np.float32)
    real.flat[records["layer_2"].argmax()] = value
    np.savez(tmp_path / "d.npz", **records | {"layer_2": real})
    result = lt.check(path, observed=tmp_path / "d.npz")
    assert result.verdict == "incomplete" and says in result.observed.doubts[0]


def test_dump_next_can_be_pasted(cli, cnn, tmp_path):
    path, x, values = cnn
    path = path.rename(tmp_path / "it's mine.tflite")
    np.savez(tmp_path / "d.npz", x=x, t2=values["t2"] + 1)
    lines = cli("check", path.name, "--observed", "d.npz", status=1).stdout.splitlines()
    cli(*shlex.split(next(line for line in lines if "layertap instrument" in line))[1:], status=0)
    assert set(lt.load(tmp_path / "probe.tflite").named_outputs()) == {"t0", "t1", "t2"}


def test_a_dump_from_ethos_u_is_judged_against_the_model_from_before(shared, cli, tmp_path):
    compiled = shared / "cases/dumps/compiled-for-ethos-u/model_vela.tflite"
    source, result = (tensor for side in ("inputs", "outputs") for tensor in getattr(lt.load(compiled), side))
    build = lt.Builder()
    x = build.input(source.name, source.shape, "int8", quantization=source.quantization)
    build.output(build.layer("RELU", x, name=result.name, quantization=result.quantization))
    lt.save(build.graph(), tmp_path / "original.tflite")
    given = np.arange(-100, 100, 25, np.int8).reshape(1, 8)
    records = {"tensor_3": given, "tensor_4": result.stored(np.maximum(source.real(given), 0))}
    log = logged(tmp_path, records)
    assert "from before compiling" in cli("check", compiled, "--observed", log, status=2).stderr
    cli("check", "original.tflite", "--observed", log, "--map", compiled, status=0)
    logged(tmp_path, records | {"tensor_4": records["tensor_4"][:, ::-1]})
    cli("check", "original.tflite", "--observed", log, "--map", compiled, status=1)


@pytest.mark.parametrize("case", ["cmsisnn-transpose-conv-activation", "qnn-resize-nearest-ties"])
def test_a_dump_alone_gives_a_reproducer(shared, cli, tmp_path, case):
    source = shared / "cases/causes" / case
    arguments = next(source.glob("model.*")), "-i", source / "inputs.npz", "--observed", source / "observed.npz"
    (made,) = cli("reduce", *arguments, "-o", "report", "--json", "-", status=0).json()["reproducers"]
    folder = tmp_path / made["folder"]
    (expected,) = np.load(folder / "expected.npz").values()
    assert subprocess.run([sys.executable, folder / "repro.py"], capture_output=True).returncode == 1
    if not shutil.which("gcc"):
        pytest.skip("needs a C compiler")
    main = "int main(void) { return !fwrite(repro_expected_0, sizeof repro_expected_0, 1, stdout); }"
    (folder / "main.c").write_text(f'#include <stdio.h>\n#include "repro.h"\n{main}\n')
    subprocess.run("gcc -std=c99 -Wall -Werror main.c && ./a.out > mended.bin", shell=True, cwd=folder, check=True)
    assert (folder / "mended.bin").read_bytes() == expected.tobytes()
    subprocess.run([sys.executable, "repro.py", "mended.bin"], cwd=folder, check=True)


@pytest.mark.parametrize("name", ["f'output_{position}:'", "'tensor_%d:' % detail['index']"])
def test_a_command_that_answers_with_a_log_gets_a_reproducer(cli, tmp_path, name):
    program = (Path(__file__).parents[2] / "examples/run_litert.py").read_text()
    program = program.replace("Interpreter(path)", "Interpreter(path, experimental_op_resolver_type=Kind.BUILTIN_REF)")
    program = program.replace("import Interpreter", "import Interpreter, OpResolverType as Kind")
    log = f"print({name}, *model.get_tensor(detail['index']).flat, file=open(outputs + '/uart.log', 'a'))"
    (tmp_path / "device.py").write_text(f"{program.rpartition('    model.get_tensor')[0]}    {log}\n")
    line = f"run={sys.executable} device.py {{model}} {{inputs}} {{outputs}}"
    model = Path(__file__).parents[1] / "stored/1/m.tflite"
    done = cli("reduce", model, "-b", "command", "--backend-option", line, "-o", "report", status=0)
    assert "Wrote 1 reproducer" in done.stdout
