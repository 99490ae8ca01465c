"""Seeded mutation of every kind of file that layertap reads. Each must give a result or a clear error.

A longer run: python tests/fuzzing.py 100000 [FIRST_SEED]
"""

import contextlib
import faulthandler
import json
import random
import re
import resource
import shutil
import signal
import struct
import sys
import tempfile
import threading
import time
import traceback
import warnings
import wave
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from firmware import printed_here, tensors_of
from PIL import Image

import layertap as lt
from layertap.cli import main
from layertap.commands.compare.command import compare
from layertap.commands.quant.mistakes import mistakes
from layertap.dialects.circle_schema import CIRCLE_CODES
from layertap.dumps.formats.capture import write_items
from layertap.dumps.recording import Item
from layertap.generators.tflite import CASES, Maker
from layertap.inputs import InputOptions, gather
from layertap.inputs.labels import read_labels
from layertap.report.terminal.check import render

from helpers import run

#: One file may take this long, and the whole run this much memory. Running into either is a failure.
SECONDS, BYTES = 10, 1 << 30
_NUMBERS = [0, 1, -1, 2, 127, 128, 255, 256, 2**15, 2**16 - 1, 2**24, 2**31 - 1, -(2**31)]
_WORDS = [
    b"",
    b"-1",
    b"0",
    b"1e999",
    b"nan",
    b"99999999999999999999",
    b"null",
    b"[]",
    b"{}",
    b'"x"',
    b"0x",
    b"\xff",
    b"1.5",
]


def mutated(content, chance):
    data = bytearray(content)
    for _ in range(chance.choice([1, 1, 1, 2, 3, 8])):
        at, way, size = chance.randrange(len(data) or 1), chance.random(), chance.randint(1, 24)
        if way < 0.25 and data:
            data[at] ^= 1 << chance.randrange(8)
        elif way < 0.45:
            data[at : at + 1] = bytes([chance.choice([0, 1, 2, 3, 255, chance.randrange(256)])])
        elif way < 0.65:
            data[at - at % 4 : at - at % 4 + 4] = struct.pack("<i", chance.choice(_NUMBERS))
        elif way < 0.85 and (word := re.compile(rb'-?\d[\d.]*|"[ -!#-~]*"').search(data, at)):
            data[word.start() : word.end()] = chance.choice(_WORDS)
        elif way < 0.9:
            del data[at:]
        elif way < 0.95:
            del data[at : at + size]
        else:
            data[at:at] = data[at : at + size] * chance.choice([1, 2, 1000])
    return bytes(data)


def mutate_file(path, chance):
    """A zip's checksums would stop nearly every change, so its members are changed too."""
    if zipfile.is_zipfile(path) and chance.random() < 0.7:
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        victim = chance.choice(sorted(members))
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, mutated(content, chance) if name == victim else content)
    else:
        path.write_bytes(mutated(path.read_bytes(), chance))


def _command(*arguments):
    done = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code in (0, 1), done.output


def _model_case(model, feeds, folder):
    """Besides being read, a damaged model is written back, and judged against what the whole one gave."""
    graph = lt.load(model)
    results = run(graph, "reference", feeds)
    np.savez(dump := folder / f"{model.name}.npz", **feeds, **results)

    def use(path):
        mistakes(damaged := lt.load(path))
        lt.save(damaged, path.with_name(f"again{path.suffix}"))
        render(lt.check(damaged, observed=dump))

    return model, use


def tflite_cases(folder):
    for operator in sorted(CASES):
        made = Maker(operator, random.Random(0).randint)
        ending = "circle" if operator in CIRCLE_CODES else "tflite"
        lt.save(made.graph, path := folder / f"{re.sub('[^A-Za-z0-9]', '', operator)}.{ending}")
        yield _model_case(path, made.feeds, folder)


def onnx_cases(folder):
    from onnx_models import floats, integers, save

    bodies = [
        "p = Pad(x, pads) c = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (p, w) "
        "y = MaxPool <kernel_shape = [2, 2]> (c)",
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear(i, s, z) c = Conv(d, v) "
        "r = QuantizeLinear(c, s, z) y = DequantizeLinear(r, s, z)",
        'r = Resize <mode = "linear"> (x, , scales) t = Transpose <perm = [0, 2, 3, 1]> (r) '
        "u = Tile(t, n) y = Softmax(u)",
        "y = Loop(count, , x) <body = b (int64 k, bool g, float[1,2,6,6] a) => (bool h, float[1,2,6,6] e) "
        "{ h = Identity(g) e = Mul(a, s) }>",
        "f = local.twice(x) y = ConvTranspose <dilations = [2, 1]> (f, w)",
    ]
    constants = {"pads": np.int64([0, 0, 1, 1] * 2), "w": floats(2, 2, 3, 3), "s": np.float32(0.1), "z": np.int8(1)}
    constants |= {"i": integers("int8", 2, 2, 1, 1), "scales": np.float32([1, 1, 2, 2]), "n": np.int64([1, 2, 1, 1])}
    function = '<domain: "local", opset_import: ["": 17]> twice (a) => (b) { b = Add(a, a) }'
    for number, body in enumerate(bodies):
        used = {
            name: value
            for name, value in (constants | {"count": np.int64(3)}).items()
            if re.search(rf"\b{name}\b", body)
        }
        text = f"(float[1,2,6,6] x) => (float[?,?,?,?] y) {{ {body} }}"
        path = save(folder / f"{number}.onnx", text, functions=function if "local" in body else "", **used)
        yield _model_case(path, {"x": floats(1, 2, 6, 6)}, folder)


def _small_model(folder):
    build = lt.Builder()
    x = build.input("x", (1, 3, 4, 3))
    build.output(build.layer("TANH", build.layer("NEG", x, name="minus"), name="y"))
    lt.save(build.graph(), folder / "small.tflite")
    np.save(folder / "x.npy", values := np.random.default_rng(0).random(x.shape, np.float32))
    return folder / "small.tflite", values


def package_cases(folder):
    model, values = _small_model(folder)
    lt.save(lt.load(model), circle := folder / "small.circle")
    yield _model_case(circle, {"x": values}, folder)
    manifest = {"major-version": "1", "models": [model.name, circle.name], "model-types": ["tflite", "circle"]}
    manifest |= {
        "pkg-inputs": ["0:0:0"],
        "pkg-outputs": ["1:0:0"],
        "model-connect": [{"from": "0:0:0", "to": ["1:0:0"]}],
    }
    with zipfile.ZipFile(package := folder / "package.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("metadata/MANIFEST", json.dumps(manifest | {"configs": ["a.cfg"]}))
        archive.writestr("metadata/a.cfg", "BACKENDS=cpu\n")
        for path in (model, circle):
            archive.write(path, path.name)
    yield package, lt.load


def dump_cases(folder):
    model, values = _small_model(folder)
    graph, dumps = lt.load(model), []
    names = {
        "capture": "d.npz",
        "armnn": "d.log",
        "android": "android",
        "one-v1": "d.bin",
        "h5": "d.h5",
        "polygraphy": "d.json",
    }
    (folder / "raw").mkdir()
    for format, name in (names | {"raw": "raw/d"}).items():
        _command(
            "run",
            model,
            "-b",
            "reference",
            "-i",
            folder / "x.npy",
            "--all-layers",
            "--dump-format",
            format,
            "-d",
            folder / name,
        )
        dumps.append(folder / name.partition("/")[0])
    rows = {"minus": -values.ravel(), "y": np.tanh(-values.ravel())}
    logs = {"serial.txt": "[00:00:01] {}: {}\n", "arrays.txt": "const float {}[] = {{ {} }};\n"}
    for name, line in logs.items():
        (folder / name).write_text("".join(line.format(key, ", ".join(map(str, row))) for key, row in rows.items()))
    (folder / "hex.txt").write_text("".join(f"{key}\n{row.tobytes().hex(' ')}\n" for key, row in rows.items()))
    (folder / "header.log").write_text(printed_here(folder, tensors_of(model, "reference", [{"x": values}] * 2)))
    info = (
        "===== Network Info =====\nInputs in order:\nx, [1,3,4,3], Float32\nOutputs in order:\ny, [1,3,4,3], Float32\n"
    )
    (folder / "execute.log").write_text(f"{info}\ny: {' '.join(map(str, rows['y']))}\n")
    (folder / "micro.dat").write_bytes(_micro_container(rows["y"]))
    (folder / "Results/Result_0").mkdir(parents=True)
    rows["y"].tofile(folder / "Results/Result_0/y.raw")
    (folder / "Results/input_list.txt").write_text(f"x:={folder / 'x.npy'}\n")

    def use(path):
        render(lt.check(graph, inputs=values, observed=path))
        with contextlib.suppress(lt.InputError):
            compare(path, path)

    others = (*logs, "hex.txt", "header.log", "execute.log", "micro.dat", "Results")
    yield from ((dump, use) for dump in [*dumps, *(folder / name for name in others)])
    (folder / "names.txt").write_text("minus = minus\ny = y\n")
    yield folder / "names.txt", lambda path: lt.check(graph, observed=dumps[0], map=path)
    _command("check", model, "--observed", dumps[0], "--json", folder / "result.json")
    yield folder / "result.json", lt.load_result


def conversion_cases(folder):
    """A damaged model as what a converter made of the whole one, and a damaged recording as a source."""
    model, values = _small_model(folder)
    for whole in [model, *(path for path, _ in onnx_cases(folder))]:
        yield whole, lambda path, whole=whole: lt.diff(whole, path).to_html()
    steps = {"neg": (-values, "x", "inner"), "output_0": (np.tanh(-values), "neg", "output")}
    items = [Item("x", values, side="input")]
    for name, (result, read, side) in steps.items():
        facts = {"operator": name, "module": "net", "reads": [read], "options": {"dim": 1}}
        items.append(Item(name, result, side=side, facts=facts))
    with open(folder / "recording.npz", "wb") as stream:
        write_items(stream, items, model="Net", backend="pytorch")
    yield folder / "recording.npz", lambda path: lt.diff(path, model).to_html()


def result_cases(folder):
    known = folder / "sweep.json"
    _command("sweep", "-b", "litert-ref", "--operators", "MATRIX_DIAG", "--probes", 60, "--json", known)
    yield known, lambda path: lt.load_result(path).to_html()


def _micro_container(values):
    import flatbuffers

    builder = flatbuffers.Builder()
    fields = {2: builder.CreateNumpyVector(np.int32([1, 3, 4, 3])), 4: builder.CreateNumpyVector(values.view("u1"))}
    # A tensor, in a subgraph, in the root.
    for outer in (0, 1, None):
        builder.StartObject(5)
        for slot, offset in fields.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        builder.PrependUint32Slot(1, 2 if outer == 0 else 0, 0)
        table = builder.EndObject()
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(table)
        fields = {outer: builder.EndVector()}
    builder.Finish(table)
    return bytes(builder.Output())


def input_cases(folder):
    import h5py
    import onnx

    model, values = _small_model(folder)
    graph, inputs = lt.load(model), folder / "inputs"
    inputs.mkdir()
    np.save(inputs / "x.npy", np.concatenate([values] * 2))
    np.savez_compressed(inputs / "x.npz", x=values)
    values.tofile(inputs / "x.raw")
    np.savetxt(inputs / "x.csv", values.reshape(1, -1), "%.3f", ",", header="pixels")
    (inputs / "x.json").write_text(json.dumps(values.round(2).tolist()))
    (inputs / "named.json").write_text(json.dumps({"x": values.round(2).tolist()}))
    (inputs / "list.txt").write_text(f"{folder / 'x.npy'}\n" * 2)
    (inputs / "x.pb").write_bytes(onnx.numpy_helper.from_array(values).SerializeToString())
    with h5py.File(inputs / "x.h5", "w") as file:
        file["x"] = values
    for ending in ("png", "jpg", "bmp", "gif", "tif", "webp"):
        Image.fromarray(np.uint8(values[0] * 255)).save(inputs / f"x.{ending}")
    for ending in ("png", "tif", "pgm"):
        Image.fromarray(np.uint16(values[0, ..., 0] * 65535)).save(inputs / f"deep.{ending}")
    yield from ((file, lambda path: [*gather(graph, path, InputOptions())]) for file in sorted(inputs.iterdir()))
    with wave.open(str(folder / "x.wav"), "wb") as sound:
        sound.setparams((2, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(range(64)))
    build = lt.Builder()
    build.output(build.layer("NEG", build.input("x", (1, 16))))
    yield folder / "x.wav", lambda path: [*gather(build.graph(), path, InputOptions())]
    (folder / "labels.txt").write_text("label\n1\n0\n")
    yield folder / "labels.txt", lambda path: read_labels(path, gather(graph, inputs / "x.npy", InputOptions()), 3)
    (folder / "labels.csv").write_text("file,label\nother.npy,0\nx.npy,1\n")
    yield folder / "labels.csv", lambda path: read_labels(path, gather(graph, inputs / "x.npy", InputOptions()), 3)


_WEIGHTS = {
    tflite_cases: 12,
    onnx_cases: 8,
    package_cases: 2,
    dump_cases: 10,
    input_cases: 8,
    conversion_cases: 4,
    result_cases: 1,
}


class TooSlow(BaseException):
    pass


def _give_up(*_):
    raise TooSlow


def _ran_out_of_memory(error):
    return bool(error) and (isinstance(error, MemoryError) or _ran_out_of_memory(error.__context__))


def fuzz(count, first=0):
    """The outcomes by kind, a seed for each distinct failure, and the slowest. It caps this process's memory."""
    outcomes, failures, slowest = Counter(), {}, (0.0,)
    with tempfile.TemporaryDirectory() as name:
        folder, groups = Path(name), []
        for make in _WEIGHTS:
            (own := folder / make.__name__).mkdir()
            groups.append([*make(own)])
        for original, use in (case for group in groups for case in group):
            use(original)
        resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
        signal.signal(signal.SIGALRM, _give_up)
        threading.excepthook = lambda thread: failures.setdefault(
            ("In a thread", repr(thread.exc_value)), f"seed {seed}"
        )
        for seed in range(first, first + count):
            chance = random.Random(seed)
            original, use = chance.choice(chance.choices(groups, [*_WEIGHTS.values()])[0])
            (work := folder / "work").mkdir()
            path = Path((shutil.copytree if original.is_dir() else shutil.copy)(original, work / original.name))
            mutate_file(chance.choice(sorted(filter(Path.is_file, path.rglob("*")))) if path.is_dir() else path, chance)
            signal.alarm(SECONDS)
            began = time.monotonic()
            # Native code doesn't hear the alarm.
            faulthandler.dump_traceback_later(2 * SECONDS, exit=True)
            try:
                use(path)
                outcomes["result"] += 1
            except (Exception, TooSlow) as error:
                clear = isinstance(error, lt.LayertapError) and not _ran_out_of_memory(error)
                outcomes["clear error" if clear else "failure"] += 1
                frames = [
                    frame for frame in traceback.extract_tb(error.__traceback__) if "/layertap/" in frame.filename
                ]
                where = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-7:-1])
                if not clear:
                    failures.setdefault(
                        (type(error).__name__, where), f"seed {seed}, {original.name}: {str(error)[:120]}"
                    )
            signal.alarm(0)
            slowest = max(slowest, (time.monotonic() - began, seed, original.name))
            faulthandler.cancel_dump_traceback_later()
            shutil.rmtree(work)
    return outcomes, failures, slowest


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    faulthandler.enable()
    began = time.monotonic()
    outcomes, failures, slowest = fuzz(*map(int, sys.argv[1:]))
    for (kind, where), what in failures.items():
        print(kind, where, what)
    print(dict(outcomes), f"in {time.monotonic() - began:.0f} s, peak {resource.getrusage(0).ru_maxrss >> 10} MB")
    print("The slowest took {:.1f} s: seed {}, {}".format(*slowest))
    sys.exit(bool(failures))
