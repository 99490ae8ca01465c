"""The catalogue of backends: ours, and those that another package adds."""

import ast
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import loky
import pytest

import layertap as lt
from layertap.backends import catalog
from layertap.backends.planted import Planted

from helpers import chain

OURS = "reference litert-ref litert xnnpack litert-gpu litert-npu tflm armnn onert onnxruntime openvino command".split()  # noqa: SIM905
MANUAL = (Path(__file__).resolve().parents[2] / "docs/backends.md").read_text()
EXAMPLE = MANUAL.split("```python\n")[1].split("```")[0]
# The same, but its adapter and its reproducer both negate every output.
NEGATING = EXAMPLE.replace("return [", "return [-").replace("my-npu", "negating")


def install(folder, modules):
    """Make a wheel with a module for each backend, and install it. Returns an environment that has it."""
    points = "".join(f"{name} = npu_{number}:ENTRY\n" for number, name in enumerate(modules))
    files = {f"npu_{number}.py": source for number, source in enumerate(modules.values())}
    files["tiny-1.dist-info/entry_points.txt"] = f"[layertap.backends]\n{points}"
    files["tiny-1.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"
    files["tiny-1.dist-info/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files["tiny-1.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
    wheel, target = folder / "tiny-1-py3-none-any.whl", folder / "site"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    installer = [sys.executable, "-m", "uv", "pip", "install", "--offline", "--no-index", "--no-cache"]
    subprocess.run([*installer, "--python", sys.executable, "--target", target, wheel], check=True)
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(target), os.environ.get("PYTHONPATH")]))}


@pytest.fixture(scope="module")
def with_plug_ins(tmp_path_factory):
    return install(tmp_path_factory.mktemp("plug-ins"), {"my-npu": EXAMPLE, "negating": NEGATING})


@pytest.fixture
def model(tmp_path):
    lt.save(chain("ABS"), tmp_path / "m.tflite")
    return "m.tflite"


def listed(done):
    return {line.split()[0]: line for line in done.stdout.splitlines()[1:]}


def test_another_packages_backends_are_listed_after_ours(cli, with_plug_ins):
    rows = listed(cli("backends", env=with_plug_ins, status=0))
    assert list(rows) == [*OURS, "my-npu", "negating"]
    assert "LiteRT, as an example" in rows["my-npu"] and "ai-edge-litert 2" in rows["my-npu"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_another_packages_backend_is_checked(cli, with_plug_ins, model, jobs):
    arguments = "check", model, "--samples", 4, "--jobs", jobs, "--json", "-"
    assert cli(*arguments, "-b", "my-npu", env=with_plug_ins, status=0).json()["samples"] == 4
    (finding,) = cli(*arguments, "-b", "negating", env=with_plug_ins, status=1).json()["findings"]
    assert finding["layers"] == [0]


def test_another_packages_backend_gets_a_reproducer(cli, with_plug_ins, model, tmp_path):
    arguments = "reduce", model, "-b", "negating", "--backend-option", "num_threads=2", "-o", "out", "--json", "-"
    (made,) = cli(*arguments, env=with_plug_ins, status=0).json()["reproducers"]
    script = tmp_path / made["folder"] / "repro.py"
    assert "num_threads=2" in script.read_text()
    assert "FAULT" in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr


def test_a_broken_plug_in_says_why_and_spares_the_others(cli, model, tmp_path):
    faults = {
        "raises": ("import a_missing_sdk", "No module named 'a_missing_sdk'"),
        "exits": ("raise SystemExit('no licence')", "no licence"),
        "no-entry": ("ENTRY = 3", "is not a layertap.backends.plugin.Entry"),
        "misnamed": (EXAMPLE, "is named 'my-npu'"),
        "unfinished": (EXAMPLE.replace("my-npu", "unfinished").replace("def reset", "def _reset"), "without reset"),
        "litert": (EXAMPLE.replace("my-npu", "litert"), "has the name of a built-in backend"),
    }
    env = install(tmp_path, {"my-npu": EXAMPLE} | {name: source for name, (source, _) in faults.items()})
    rows = listed(cli("backends", env=env, status=0))
    for name, (_, reason) in faults.items():
        assert "broken" in rows[name] and "of the package tiny" in rows[name] and reason in rows[name]
    assert "The backend 'raises' is broken" in cli("check", model, "-b", "raises", env=env, status=2).stderr
    for name in ("my-npu", "litert"):
        cli("check", model, "-b", name, env=env, status=0)


def test_a_plug_in_without_its_runtime_is_not_installed(cli, model, tmp_path):
    env = install(tmp_path, {"my-npu": EXAMPLE.replace("import ai_edge_litert", "import a_missing_sdk")})
    assert "my-npu is not installed" in cli("check", model, "-b", "my-npu", env=env, status=2).stderr


def imported_by(code):
    script = f"import sys; from layertap.backends import catalog; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_listing_imports_no_runtime():
    heavy = {"numpy", "ai_edge_litert", "tflite_micro", "pyarmnn", "onnxruntime", "openvino", "ctypes"}
    assert not heavy & imported_by("catalog.entries()")


def test_a_built_in_name_needs_no_search_for_entry_points():
    assert "importlib.metadata" not in imported_by("catalog.require_reader(['xnnpack'], 'tflite')")


def test_what_the_worker_runs_is_python_3_8():
    folder = Path(catalog.__file__).parent
    for path in [folder / "plugin.py", *folder.glob("worker/*.py"), *folder.glob("builtin/*.py")]:
        ast.parse(path.read_text(), feature_version=(3, 8))


@pytest.mark.parametrize("name", OURS)
def test_a_pickled_backend_outlives_the_original(backend, name):
    version = backend(name).version()
    with catalog.open_backend(name) as original:
        packed = pickle.dumps(original)
    with pickle.loads(packed) as copy:
        assert (copy.name, copy.version(), copy.python) == (name, version, backend(name).python)


def test_a_planted_fault_travels_to_another_process(backend):
    def check_there(suspect, graph):
        with suspect:
            return [(finding.kind, finding.layers) for finding in lt.check(graph, suspect).findings]

    def negate(graph):
        graph.operations[0].operator = "NEG"

    faulty = Planted(backend("litert"), negate)
    with loky.ProcessPoolExecutor(1) as pool:
        assert pool.submit(check_there, faulty, chain("ABS")).result() == [("kernel", [0])]


@pytest.mark.parametrize("name", ["litert", "onert"])
def test_a_planted_backend_reproduces_as_its_runtime_does(backend, tmp_path, name):
    faulty = Planted(backend(name), lambda graph: None)
    assert faulty.reproducer({}) == backend(name).reproducer({})
    lt.save(chain("ABS"), tmp_path / "m.tflite")
    graph = lt.load(tmp_path / "m.tflite")
    assert faulty.model_file(graph) == (tmp_path / "m.tflite").read_bytes()
