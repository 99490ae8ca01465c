"""Runtimes that refuse, crash or hang, and vendors' delegates."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

import layertap as lt

from generated.sequences import body
from helpers import chain
from processes import interruptible, processes_in, wait_until

# A delegate that takes no node. Its one option makes it fail as real ones do.
DELEGATE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static int mode;
static int prepare(void *context, void *delegate) {
    if (mode) fputs("npu: firmware too old\n", stderr);
    if (mode == 'a') abort();
    return mode == 'r';
}
static struct { void *data; int (*prepare)(void *, void *); void *rest[8]; } delegate = {0, prepare};
void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
    mode = count && !strcmp(keys[0], "mode") ? values[0][0] : 0;
    return &delegate;
}
void tflite_plugin_destroy_delegate(void *delegate) {}
"""


@pytest.fixture
def with_delegate(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "npu.so"], input=DELEGATE.encode(), check=True
    )
    lt.save(chain("ABS"), tmp_path / "m.tflite")
    return ["check", "m.tflite", "-b", "litert", "--backend-option", "delegate=./npu.so"]


@pytest.fixture
def endless(tmp_path):
    carried = [((1,), "float32")]
    go_on = body(carried, lambda build, x: [build.layer("GREATER", x, 0.5)])
    step = body(carried, lambda build, x: [build.layer("ABS", x)])
    build = lt.Builder()
    x = build.layer("ADD", build.layer("ABS", build.input("x", (1,))), 0.0)
    build.output(build.layer("WHILE", x, cond_subgraph_index=go_on, body_subgraph_index=step))
    lt.save(build.graph(), tmp_path / "endless.tflite")
    (tmp_path / "one.raw").write_bytes(b"\0\0\x80\x3f")
    return ["check", "endless.tflite", "-i", "one.raw", "-b", "litert"]


def test_a_delegate_that_silently_takes_nothing_is_reported(cli, with_delegate):
    assert "The delegate took no layer" in cli(*with_delegate, status=0).stdout


@pytest.mark.parametrize(("mode", "kind"), [("refuse", "refused"), ("abort", "crashed")])
def test_a_failure_has_the_reason_that_the_runtime_printed(cli, with_delegate, tmp_path, mode, kind):
    document = cli(*with_delegate, "--backend-option", f"mode={mode}", "--json", "-", status=3).json()
    assert (document["verdict"], document["findings"], document["failure"]["kind"]) == ("incomplete", [], kind)
    assert "firmware too old" in document["failure"]["reason"]
    assert [layer["status"] for layer in document["layers"]] == ["unchecked"]
    assert not processes_in(tmp_path)


def test_tflite_micro_gives_its_reason_only_on_stderr(backend):
    result = lt.check(chain("SIGN"), backend("tflm"))
    assert "SIGN" in result.failure.reason


def test_a_hung_runtime_is_stopped(cli, endless, tmp_path):
    assert "litert hung" in cli(*endless, "--timeout", "3", status=3).stdout
    assert not processes_in(tmp_path)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_the_worker_ends_with_its_parent(endless, tmp_path, sent):
    with subprocess.Popen(
        [sys.executable, "-m", "layertap", *endless], cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=interruptible
    ) as parent:
        assert wait_until(lambda: len(processes_in(tmp_path)) == 2)
        time.sleep(1.5)
        os.kill(parent.pid, sent)
        assert b"Traceback" not in parent.stderr.read()
    assert parent.returncode == (130 if sent == signal.SIGINT else -sent)
    assert wait_until(lambda: not processes_in(tmp_path))
