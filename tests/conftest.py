import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from layertap.backends.catalog import open_backend
from layertap.base.errors import InputError

SHARED = Path(__file__).resolve().parents[2] / "shared"

# Tests run side by side, one to a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "quick", max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=400, derandomize=False)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI everything is installed, so a skip means that something is missing."""
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"No test may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "corpus").is_dir():
        pytest.skip("needs the model corpus in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def backend():
    """A backend by name, whose worker is shared by all tests."""
    started = []

    @functools.cache
    def get(name):
        started.append(open_backend(name, timeout=60))
        try:
            started[-1].version()
        except InputError as error:
            pytest.skip(str(error))
        return started[-1]

    yield get
    for each in started:
        each.close()


@pytest.fixture(scope="session")
def old_onnxruntime():
    python = Path(__file__).resolve().parents[1] / ".venv-ort-1.18/bin/python"
    if not python.exists():
        pytest.skip("needs onnxruntime 1.18.1 in .venv-ort-1.18; see .ci/run")
    return str(python)


@pytest.fixture
def modern():
    folder = Path(__file__).resolve().parents[1] / ".modern"
    if not (folder / "complete").exists():
        pytest.skip("needs the models that .ci/modern writes into .modern")
    return lambda name: (folder / f"{name}.onnx", folder / f"{'sentence' if 'minilm' in name else name}.npz")


@pytest.fixture
def resnet(shared):
    """The int8 model, its twin, 200 pictures and their classes."""
    folder, data = shared / "corpus/tflite", np.load(shared / "corpus/inputs/cifar10_200.npz")
    return folder / "resnet8_int8.tflite", folder / "resnet8_float.tflite", data["x"].astype(np.float32), data["y"]


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in a temporary folder."""

    def run(*arguments, status=None, **keywords):
        command = [sys.executable, "-m", "layertap", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=300, **keywords)
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), done.stdout + done.stderr
        done.json = lambda: json.loads(done.stdout, parse_constant=pytest.fail)
        return done

    return run


@pytest.fixture
def devices(monkeypatch):
    """The folder of stand-ins for devices. Workers that start from now on find software Vulkan and the plug-ins."""
    folder = Path(__file__).resolve().parents[1] / ".devices"
    if not (folder / "board/python-armnn").exists():
        pytest.skip("needs the software GPU, the plug-ins and the emulated board that .ci/devices writes into .devices")
    monkeypatch.setenv("VK_DRIVER_FILES", (folder / "vulkan-driver/path").read_text().strip())
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder / "vulkan-driver"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(folder / "plugins"), prepend=os.pathsep)
    return folder
