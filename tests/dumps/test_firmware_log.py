"""The C header, built and run for real, and its logs after the serial line has had its way."""

import random
import subprocess

import numpy as np
import pytest
from firmware import need, printed_here, tensors_of, write_program

import layertap as lt
from layertap.commands.header import write_header
from layertap.report.terminal.check import render

from helpers import corpus, float_cnn, offset, planted


@pytest.fixture
def small(tmp_path):
    lt.save(float_cnn(3), path := tmp_path / "m.tflite")
    generator = np.random.default_rng(0)
    return path, [{"x": generator.normal(size=(1, 8, 8, 3)).astype(np.float32)} for _ in range(2)]


def judged(path, text):
    (log := path.with_name("console.log")).write_text(text)
    return lt.check(path, observed=log)


def test_a_cortex_m4_prints_a_log_that_is_judged(shared, backend, cli, tmp_path):
    need("arm-none-eabi-gcc", "qemu-system-arm")
    path, feeds = corpus(shared, "kws_int8")
    (inference,) = tensors_of(path, backend("tflm"), [dict(np.load(feeds))])
    write_program(tmp_path, [inference])
    cli("header", "-o", "layertap.h", status=0)
    build = "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -O2 --specs=rdimon.specs -nostartfiles"
    board = ["-Wl,--defsym=RAM_START=0x21000000", "-T", shared / "boards/link.ld", shared / "boards/start.c"]
    subprocess.run([*build.split(), *board, "main.c", "-o", "main.elf"], cwd=tmp_path, check=True)
    emulator = "qemu-system-arm -M mps2-an386 -display none -monitor none -serial none -nic none -semihosting"
    with open(tmp_path / "console.log", "wb") as log:
        subprocess.run([*emulator.split(), "-kernel", "main.elf"], cwd=tmp_path, stdout=log, check=True, timeout=60)
    result = cli("check", path, "--observed", "console.log", "--json", "-", status=0).json()
    assert {layer["status"] for layer in result["layers"]} == {"ok"}
    assert (tmp_path / "console.log").stat().st_size <= 1.6 * sum(values.nbytes for _, values in inference)


def test_it_needs_no_library_and_little_stack(tmp_path):
    need("arm-none-eabi-gcc", "arm-none-eabi-nm")
    write_header(tmp_path / "layertap.h")
    (tmp_path / "log.c").write_text(
        'void send(const char *, unsigned);\n#define LAYERTAP_WRITE send\n#include "layertap.h"\n'
        "void f(unsigned index, const void *data, unsigned n) { layertap_tensor(index, data, n); }\n"
    )
    build = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-Os", "-fstack-usage", "-c", "log.c"]
    subprocess.run(build, cwd=tmp_path, check=True)
    assert subprocess.check_output(["arm-none-eabi-nm", "-u", tmp_path / "log.o"]).split() == [b"U", b"send"]
    *callees, caller = (int(line.split("\t")[1]) for line in (tmp_path / "log.su").read_text().splitlines())
    assert caller + max(callees, default=0) <= 100


def test_a_fault_is_named_among_other_output(small, backend, tmp_path):
    path, samples = small
    inferences = tensors_of(path, planted(backend("litert"), {"t1": offset(0.1)}), samples)
    text = printed_here(tmp_path, inferences, ("g++", "-xc++"))
    result = judged(path, "".join(f"[12:00:01.5] {line}\r\nwifi: rssi = -70, 3, 4\r\n" for line in text.splitlines()))
    assert ([finding.layers for finding in result.findings], result.samples) == ([[1]], 2)


def test_a_damaged_record_is_named_and_becomes_a_region(small, backend, tmp_path):
    path, samples = small
    (inference,) = tensors_of(path, backend("litert"), samples[:1])
    text, number = printed_here(tmp_path, [inference]), inference[1][0]
    at = text.index(f"@T{number}/") + 40
    result = judged(path, text[:at] + text[at + 1 :])
    assert result.observed.damaged == [f"tensor {number}"] and f"tensor {number}" in render(result)
    assert [region.layers for region in result.regions] == [[0, 1]] and not result.findings


def test_no_damage_to_a_healthy_log_gives_a_finding(small, backend, tmp_path):
    path, samples = small
    text, generator = printed_here(tmp_path, tensors_of(path, backend("litert"), samples)), random.Random(0)
    assert judged(path, text).verdict == "ok"
    # The few characters around the start of a line matter most.
    starts = [at for at, character in enumerate(text) if character == "@"]
    for _ in range(150):
        at = generator.choice([generator.randrange(len(text)), generator.choice(starts) + generator.randrange(-2, 12)])
        new = generator.choice("@T{}/+:\n 0123456789Aa\xff")
        result = judged(path, text[:at] + generator.choice([text[at + 1 :], new + text[at + 1 :], new + text[at:]]))
        assert not result.findings and result.samples == 2, render(result)
    assert judged(path, text[: len(text) * 7 // 8]).verdict == "incomplete"
