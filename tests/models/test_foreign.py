"""Other formats are named for what they are, and an nnpackage's settings are applied."""

import io
import json
import zipfile

import pytest

import layertap as lt

from helpers import chain, float_cnn
from onnx_models import save


def bundle(padding, member):
    stream = io.BytesIO()
    stream.write(padding)
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr(member, b"")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("m.pte", b"\x1c\0\0\0ET12eh00" + bytes(40), "ExecuTorch.*Export"),
        ("m.litertlm", b"LITERTLM\1\0\0\0" + bytes(40), "LiteRT-LM.*litert-lm-peek"),
        ("m.task", bundle(b"\0\0", "face_detector.tflite"), "MediaPipe.*Unzip.*face_detector"),
        ("llm.task", bundle(b"", "TF_LITE_PREFILL_DECODE"), "MediaPipe.*TF_LITE_PREFILL_DECODE"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_container_is_named_with_the_way_out(tmp_path, name, content, says):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(lt.InputError, match=f"{name} is an? {says}"):
        lt.load(tmp_path / name)


def test_onnx_runtimes_own_format_is_named(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    runtime.InferenceSession(save(tmp_path / "m.onnx", "(float[4] x) => (float[4] y) { y = Abs(x) }"), options)
    with pytest.raises(lt.InputError, match=r"ORT format. Give the \.onnx file"):
        lt.load(tmp_path / "m.ort")


def package(folder, settings, graph):
    (folder / "metadata").mkdir()
    (folder / "metadata/MANIFEST").write_text(json.dumps({"models": ["m.tflite"], "configs": ["config.cfg"]}))
    (folder / "metadata/config.cfg").write_text(settings)
    lt.save(graph, folder / "m.tflite")
    return folder


def test_a_packages_backend_runs_it(backend, tmp_path):
    path = package(tmp_path, "BACKENDS=ruy;cpu\nLD_PRELOAD=x.so\n", float_cnn(2))
    result = lt.check(path, backend("onert"))
    assert result.verdict == "ok" and {layer.ran_on for layer in result.layers} == {"ruy"}
    assert result.device.options == {"backends": "ruy;cpu"}
    assert lt.check(path, backend("onert"), backend_options={"backends": "cpu"}).device.first is None


def test_a_packages_other_settings_reach_onert(backend, cli, tmp_path):
    path = package(tmp_path, "EXECUTOR=Nonsense\n", chain("ABS"))
    assert lt.check(path, backend("onert")).failure.kind == "refused"
    cli("run", path, "-b", "onert", status=3)
    assert lt.check(path, backend("onert"), backend_options={"EXECUTOR": "Dataflow"}).verdict == "ok"
    assert "settings are for onert" in " ".join(lt.check(path, backend("litert")).notes)
