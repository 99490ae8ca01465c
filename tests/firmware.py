"""Programs that print tensors with the C header."""

import shutil
import subprocess

import pytest

import layertap as lt
from layertap.commands.header import write_header
from layertap.commands.instrument import instrumented

from helpers import run

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror"]
PROGRAM = """
#include <stdio.h>
#define LAYERTAP_WRITE(text, length) fwrite(text, 1, length, stdout)
#include "layertap.h"
{arrays}
int main(void) {{
    puts("booting");
{calls}
    return 0;
}}
"""


def need(*programs):
    if not all(map(shutil.which, programs)):
        pytest.skip(f"needs {' and '.join(programs)}")


def tensors_of(path, backend, samples):
    """For each sample, the inputs and every layer's output, by their numbers in the file."""
    graph = lt.load(path)
    numbers = {tensor.name: number for number, tensor in enumerate(graph.origin.tensors[0])}
    order = [tensor.name for tensor in graph.producers()]
    found = [sample | run(instrumented(graph)[0], backend, sample) for sample in samples]
    return [[(numbers[name], values[name]) for name in order] for values in found]


def write_program(folder, inferences):
    arrays, calls = [], []
    for inference in inferences:
        calls.append("    layertap_begin();")
        for number, values in inference:
            name = f"t{len(arrays)}"
            arrays.append(f"static const unsigned char {name}[] = {{{','.join(map(str, values.tobytes()))}}};")
            calls.append(f"    layertap_tensor({number}, {name}, sizeof {name});")
        calls.append("    layertap_end();")
    write_header(folder / "layertap.h")
    (folder / "main.c").write_text(PROGRAM.format(arrays="\n".join(arrays), calls="\n".join(calls)))


def printed_here(folder, inferences, compiler=("gcc", "-std=c99")):
    need(compiler[0])
    write_program(folder, inferences)
    subprocess.run([*compiler, *STRICT, "main.c", "-o", "main"], cwd=folder, check=True)
    return subprocess.run([folder / "main"], capture_output=True, text=True, check=True).stdout
