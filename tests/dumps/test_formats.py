"""The catalogue of dump formats is open, and costs nothing until it is used."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import layertap as lt
from layertap.commands import demo
from layertap.dumps.contained import Damaged, contained
from layertap.dumps.formats import FORMATS, format_named

NEW_FORMAT = """
import json

import numpy as np

from layertap.dumps.dump_format import DumpFormat, file_for_each_sample
from layertap.dumps.recording import Item


def write(stream, snapshot):
    arrays = {entry.name: entry.values.tolist() for entry in snapshot.named()}
    stream.write(b"ACME" + json.dumps(arrays).encode())


def read(file, recording):
    arrays = json.loads(file.path.read_bytes()[4:])
    return [[Item(name, np.array(values)) for name, values in arrays.items()]]


FORMAT = DumpFormat("Acme's", lambda file: file.head.startswith(b"ACME"), read, file_for_each_sample(write, ".acme"))
"""


def python(*arguments, packages=Path(lt.__file__).parents[1], folder=None):
    environment = os.environ | {"PYTHONPATH": str(packages)}
    done = subprocess.run([sys.executable, *arguments], env=environment, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def modules_after(code):
    return set(python("-c", f"import sys; {code}; print(*sys.modules)").split())


def test_a_new_file_is_a_format_with_no_other_edit(tmp_path):
    packages = tmp_path / "packages"
    shutil.copytree(Path(lt.__file__).parent, packages / "layertap")
    (packages / "layertap/dumps/formats/acme_v2.py").write_text(NEW_FORMAT)
    lt.save(demo.model(), tmp_path / "m.tflite")

    def layertap(command):
        return python("-m", "layertap", *command.split(), packages=packages, folder=tmp_path)

    assert "polygraphy|acme-v2" in layertap("run --help")
    layertap("run m.tflite -b reference --all-layers -d one.acme")
    assert "Acme's" in layertap("check m.tflite --observed one.acme --json -")
    layertap("run m.tflite -b reference --all-layers --samples 2 --dump-format acme-v2 -d several")
    assert sorted(os.listdir(tmp_path / "several")) == ["sample_0.acme", "sample_1.acme"]
    assert '"samples": 2' in layertap("check m.tflite --observed several --json -")


def test_every_format_that_is_offered_can_be_written():
    assert FORMATS[:7] == ("capture", "armnn", "android", "one-v1", "h5", "raw", "polygraphy")
    assert all(format_named(name).writing for name in FORMATS)


def test_listing_the_formats_imports_none():
    modules = modules_after("import layertap.cli")
    assert not [name for name in modules if name == "numpy" or name.startswith("layertap.dumps.formats.")]


@pytest.mark.parametrize("name", ["d.npz", "d.raw"])
def test_reading_a_format_imports_no_library_of_another(tmp_path, name):
    values = np.random.default_rng(0).random(4096, np.float32)
    np.savez(tmp_path / "d.npz", x=values)
    values.tofile(tmp_path / "d.raw")
    modules = modules_after(f"from layertap.dumps.reader import open_dump; list(open_dump({str(tmp_path / name)!r}))")
    assert not modules & {"h5py", "flatbuffers", "charset_normalizer", "soundfile", "jinja2"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux runs it in a child")
def test_our_bug_in_a_contained_call_is_not_taken_for_a_damaged_file():
    with pytest.raises(RuntimeError, match="IndexError"):
        contained(lambda stream: [][0], seconds=5)
    with pytest.raises(Damaged):
        contained(lambda stream: os._exit(9), seconds=5)
