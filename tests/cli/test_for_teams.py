"""What a team's CI and shell use."""

import os
import pty
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import layertap as lt
from layertap.commands import demo
from layertap.testing import assert_correct

from helpers import chain


@pytest.fixture
def model(tmp_path):
    lt.save(demo.model(), tmp_path / "m.tflite")
    return tmp_path / "m.tflite"


def test_assert_correct(model):
    assert assert_correct(model, "xnnpack").verdict == "ok"
    with pytest.raises(AssertionError, match=r"Layer 4 \(RESIZE_BILINEAR\) is computed wrongly"):
        assert_correct(model, "litert-ref")


def test_assert_correct_fails_on_what_was_not_judged(backend):
    with pytest.raises(AssertionError, match="INCOMPLETE"):
        assert_correct(chain("SIGN"), backend("tflm"))


def test_junit_quietly(cli, model, tmp_path):
    done = cli("check", model, "-b", "litert-ref", "--junit", "r.xml", "--quiet", status=1)
    suite = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert (done.stdout + done.stderr, suite.get("tests"), suite.get("failures")) == ("", "8", "2")
    assert "10 fractional bits" in suite.find("testcase[@name='layer-4 RESIZE_BILINEAR upsample']/failure").get(
        "message"
    )
    assert "no-such" in cli("check", "no-such", "-q", status=2).stderr


def test_junit_has_an_error_where_nothing_was_judged(cli, backend, tmp_path):
    backend("tflm")
    lt.save(chain("SIGN"), tmp_path / "m.tflite")
    assert (
        ElementTree.fromstring(cli("check", "m.tflite", "-b", "tflm", "--junit", "-", status=3).stdout).get("errors")
        == "1"
    )


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color(model, no_color):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "layertap", "check", model]
    subprocess.run(command, stdout=theirs, env=os.environ | {"NO_COLOR": no_color}, check=True)
    assert (b"\x1b[" in os.read(ours, 4096)) != bool(no_color)
    os.close(ours)
    os.close(theirs)


def test_version(cli):
    assert cli("--version", status=0).stdout == f"layertap, version {lt.__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"), [("che", "plain,check"), ("check m -b xn", "plain,xnnpack"), ("check m --html p", "file,p")]
)
def test_shell_completion(cli, typed, offered):
    words = {"COMP_WORDS": f"layertap {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert cli(env=os.environ | words | {"_LAYERTAP_COMPLETE": "bash_complete"}).stdout.strip() == offered
