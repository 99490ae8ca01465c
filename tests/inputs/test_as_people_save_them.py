"""Pictures, paths, tables and labels that are valid, and easy to misread."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import layertap as lt
from layertap.inputs import InputOptions, gather
from layertap.inputs.labels import read_labels

from helpers import chain

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 5)).astype(np.uint8)


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def samples(given, shape):
    return gather(chain("ABS", shape=shape), given, InputOptions())


def fed(given, shape):
    return [next(iter(sample.values())) for sample in samples(given, shape)]


@pytest.mark.parametrize("name", ["x.png", "x.tiff", "x.pgm", "ten.pgm", "x.ppm"])
def test_sixteen_bits_give_what_eight_do(name):
    Image.fromarray(PIXELS).save("plain.png")
    if name.endswith("m"):
        top, colours = 1023 if "ten" in name else 65535, 3 if "ppm" in name else 1
        values = np.rint(PIXELS / 255 * top).repeat(colours).astype(">u2")
        Path(name).write_bytes(f"P{5 + colours // 3} 5 6 {top}\n".encode() + values.tobytes())
    else:
        Image.fromarray(PIXELS * np.uint16(257)).save(name)
    assert np.array_equal(*(fed(each, (1, 4, 4, 3)) for each in (name, "plain.png")))


def test_a_picture_with_an_absurd_side_is_refused():
    Image.new("1", (1, 70_000)).save("x.tiff")
    with pytest.raises(lt.InputError, match="1 by 70,000 pixels"):
        fed("x.tiff", (1, 4, 4, 3))


def test_pixels_of_unknown_range_are_refused():
    Image.fromarray(np.float32(PIXELS / 255)).save("x.tiff")
    with pytest.raises(lt.InputError, match="unknown range"):
        fed("x.tiff", (1, 4, 4, 3))


@pytest.mark.parametrize(
    ("pattern", "values"),
    [
        ("a [1]/*.npy", [1, 2, 3]),
        ("a [1]/x[12].npy", [1, 2]),
        ("a [1]/y [b]*.npy", [3]),
        ("*/../a [1]/x1*", [1]),
        ("a [1]/**/x2.npy", [2]),
    ],
)
def test_brackets_in_a_path(pattern, values):
    Path("a [1]").mkdir()
    for value, name in enumerate(("x1", "x2", "y [b]"), 1):
        np.save(f"a [1]/{name}.npy", np.float32([value]))
    assert [each.item() for each in fed(pattern, (1,))] == values


@pytest.mark.parametrize("text", ['"1,234",5', "1,234;5", "1,234\t5", '"1,234.5",5', '"1,234,567",5', "a;b\n-12,500;3"])
def test_a_comma_that_may_mark_thousands_is_an_error(text):
    Path("x.csv").write_text(text)
    with pytest.raises(lt.InputError, match="may stand before thousands"):
        fed("x.csv", (2,))


@pytest.mark.parametrize(
    ("text", "values"), [("1,234;0,5", [1.234, 0.5]), ("0,125;5", [0.125, 5]), ("1,234", [1, 234])]
)
def test_a_comma_that_is_plain(text, values):
    Path("x.csv").write_text(text)
    assert np.allclose(fed("x.csv", (2,)), values)


@pytest.fixture
def labels():
    Path("data").mkdir()
    for name in ("a", "b c", "d"):
        np.save(f"data/{name}.npy", np.float32([1]))

    def read(text):
        Path("labels.csv").write_text(text, "utf-8")
        return read_labels("labels.csv", samples("data", (1,)), 3).tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nd.npy,1\na.npy,2\nb c.npy,0\nother.npy,1",
        "\ufeff1;d\r\n2;a\r\n0;b c\r\n",
        "d.npy 1\nb c.npy 0\n\na.npy 2",
        ',path,label\n0,"C:\\sets\\data\\d.npy",1\n1,./data/a.npy,2\n2,/x/data/b c.npy,0\n3,/x/train/a.npy,1',
        "image\tclass\nd.npy\tcat\na.npy\tdog\nb c.npy\tbird",
        "label\n2\n0\n1",
        "a.npy,2.000e+00\nb c.npy,0e0\nd.npy,1.0E0",
    ],
)
def test_labels_by_file_name(labels, text):
    assert labels(text) == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a.npy,1\nd.npy,1", "no row for"),
        ("a.npy,1\nb c.npy,1\nd.npy,1\na.npy,2", "more than one"),
        ("a.npy,cat\nb c.npy,dog\nd.npy,cat", "their order is unknown"),
        ("a.npy,0\nb c.npy,n/a\nd.npy,1", "'n/a' among numbers"),
        ("a.npy,1,2\nb c.npy,1,2\nd.npy,1,2", "several columns"),
    ],
)
def test_labels_that_are_open_to_doubt(labels, text, words):
    with pytest.raises(lt.InputError, match=words):
        labels(text)
