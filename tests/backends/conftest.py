"""Runtimes that misbehave, as the arguments of a check."""

import shutil
import subprocess

import pytest

import layertap as lt
from layertap.generators.tflite.control import body

from helpers import chain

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
