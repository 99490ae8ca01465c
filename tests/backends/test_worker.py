"""Runtimes that refuse, crash or hang, and vendors' delegates."""

import os
import signal
import subprocess
import sys
import time

import pytest

import layertap as lt

from helpers import chain
from processes import interruptible, processes_in, wait_until


def test_a_delegate_that_silently_takes_nothing_is_not_ok(cli, with_delegate):
    assert "npu.so took no layer" in cli(*with_delegate, status=3).stdout
    assert "npu.so took no layer" in cli(*with_delegate, "-b", "xnnpack", status=3).stdout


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
