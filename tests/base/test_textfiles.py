"""Bytes as text."""

import numpy as np
import pytest

from layertap.base import textfiles


def lines_of(tmp_path, content):
    (tmp_path / "x.txt").write_bytes(content)
    return [line for line in textfiles.lines(tmp_path / "x.txt") if line]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_names_keep_their_letters(tmp_path, encoding):
    assert lines_of(tmp_path, "größe: 0. 0.\r\n1,2".encode(encoding)) == ["größe: 0. 0.", "1,2"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_numbers_in_utf_16_need_no_mark(tmp_path, encoding):
    assert lines_of(tmp_path, "1,2\r\n3,4".encode(encoding)) == ["1,2", "3,4"]


@pytest.mark.parametrize("padding", range(4090, 4100))
def test_a_character_may_lie_across_or_beyond_the_first_bytes(tmp_path, padding):
    assert lines_of(tmp_path, f"{'1' * padding}\u22122".encode()) == ["1" * padding + "-2"]


def test_a_serial_lines_noise_spoils_no_later_line(tmp_path):
    for seed in range(50):
        noise = np.random.default_rng(seed).bytes(1 + seed)
        assert lines_of(tmp_path, noise + b"\nt0: 1 2")[-1] == "t0: 1 2"


@pytest.mark.parametrize("values", [np.int8([-128, 49, 32, -128] * 20), np.int32([49, 32] * 20), np.zeros(9)])
def test_a_tensors_bytes_are_no_text(values):
    assert not textfiles.is_text(values.tobytes())
