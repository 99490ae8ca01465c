"""Things that go wrong while layertap runs. None may leave half a file, a process or a temporary folder."""

import json
import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

import layertap as lt
from layertap.commands import demo

from processes import interruptible, processes_in, wait_until

LONG = ["-b", "litert-ref", "--samples", "5000"]


@pytest.fixture
def start(tmp_path):
    """Starts the command. Afterwards, only the model and the names in `start.kept` may be left."""
    lt.save(demo.model(), tmp_path / "m.tflite")
    (tmp_path / "temporary").mkdir()
    started = []

    def go(*arguments, limit=None, stdout=subprocess.PIPE):
        def prepare():
            interruptible()
            if limit:
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        command = [sys.executable, "-m", "layertap", arguments[0], "m.tflite", *arguments[1:]]
        settings = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
        started.append(
            subprocess.Popen(
                command,
                cwd=tmp_path,
                env=settings,
                stdout=stdout,
                stderr=subprocess.PIPE,
                text=True,
                preexec_fn=prepare,
            )
        )
        return started[-1]

    go.kept = []
    yield go
    for each in started:
        each.kill()
    assert wait_until(lambda: not processes_in(tmp_path))
    assert not [*(tmp_path / "temporary").iterdir()]
    assert {each.name for each in tmp_path.iterdir()} == {"m.tflite", "temporary", *go.kept}


def ended(process):
    out, error = process.communicate(timeout=120)
    assert "Traceback" not in error and "warn" not in error, error
    return process.returncode, (out or "") + error


@pytest.mark.parametrize(
    "job", [["run", "--all-layers", "-d"], ["check", "--html"], ["check", "--json"], ["instrument", "-o"]]
)
def test_a_full_disk_keeps_the_earlier_file(start, tmp_path, job):
    (tmp_path / "out").write_text("earlier")
    start.kept = ["out"]
    status, text = ended(start(*job, "out", limit=2000))
    assert (status, (tmp_path / "out").read_text()) == (2, "earlier")
    assert "Can't write out" in text


def test_a_full_disk_under_the_standard_output(start):
    with open("/dev/full", "w") as full:
        status, text = ended(start("check", stdout=full))
    assert status == 2
    assert "No space left" in text


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_dump_leaves_nothing(start, tmp_path, sent):
    process = start("run", *LONG, "-d", "dump")
    assert wait_until(lambda: [*tmp_path.glob(".*/new/dump/*")])
    process.send_signal(sent)
    assert ended(process)[0] == 130


def test_a_killed_worker_is_a_crash_and_no_verdict(start, tmp_path):
    process = start("run", *LONG, "-d", "dump")
    assert wait_until(lambda: [*tmp_path.glob(".*/new/dump/*")])
    os.kill(next(each for each in processes_in(tmp_path) if each != process.pid), signal.SIGKILL)
    status, text = ended(process)
    assert status == 3
    assert "killed by signal 9" in text


@pytest.mark.parametrize("command", ["check", "quant"])
@pytest.mark.parametrize("victim", ["parent", "job"])
def test_jobs_are_cleaned_up(start, tmp_path, command, victim):
    process = start(command, *LONG, "--jobs", "2")
    assert wait_until(lambda: len([*tmp_path.glob("temporary/*/*/0.tflite")]) == 2)
    if victim == "parent":
        process.send_signal(signal.SIGINT)
    else:
        os.kill(processes_in(tmp_path, b"LokyProcess")[0], signal.SIGKILL)
    status, text = ended(process)
    assert status == (130 if victim == "parent" else 3), text


def test_a_closed_pipe(start):
    process = start("run", "--debug", "--samples", "50")
    process.stdout.read(10)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_two_runs_into_one_folder(start, tmp_path):
    start.kept = ["requests", "dump", "r.json"]
    job = ["run", "--samples", "20", "--dump-dir", "requests", "-d", "dump", "--json", "r.json", "--seed"]
    assert [ended(each)[0] for each in [start(*job, "1"), start(*job, "2")]] == [0, 0]
    assert len([*tmp_path.glob("requests/*.dump_Output0.dump")]) == 40
    assert json.loads((tmp_path / "r.json").read_text())["samples"] == 20
    assert len([np.load(each)["mask"] for each in (tmp_path / "dump").iterdir()]) == 20


def test_two_reductions_into_one_folder(start, tmp_path):
    start.kept = ["report"]
    assert [ended(each)[0] for each in [start("reduce", "-b", "litert-ref", "-o", "report") for _ in range(2)]] == [
        0,
        0,
    ]
    assert sorted(each.parent.name for each in tmp_path.glob("report/*/repro.py")) == [
        "kernel-layer-4",
        "kernel-layer-4-2",
    ]


@pytest.mark.parametrize("width", [64, 2048])
@pytest.mark.parametrize("how", ["in place", "cut short", "replaced"])
def test_a_model_that_is_overwritten_gets_a_message(tmp_path, width, how):
    """The loader runs after the model was read, and before the runtime opens it."""
    for seed, name in enumerate(("m.tflite", "new.tflite")):
        build, weights = lt.Builder(), np.random.default_rng(seed).normal(size=(width, width)).astype("f")
        build.output(build.layer("FULLY_CONNECTED", build.input("x", (1, width)), weights))
        lt.save(build.graph(), tmp_path / name)
    change = {
        "in place": "shutil.copyfile('new.tflite', 'm.tflite')",
        "cut short": "os.truncate('m.tflite', 100)",
        "replaced": "os.replace('new.tflite', 'm.tflite')",
    }[how]
    (tmp_path / "data.py").write_text(
        f"import os, shutil, numpy\ndef samples():\n    {change}\n    yield numpy.ones((1, {width}), 'f')"
    )
    command = [sys.executable, "-m", "layertap", "check", "m.tflite", "--loader", "data.py:samples"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and "was changed while" in done.stderr
