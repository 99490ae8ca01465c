"""GPUs and NPUs, on software Vulkan and on Qualcomm's simulator. A device that didn't run is never OK."""

import re
import subprocess
import sys

import numpy as np
import pytest

import layertap as lt
from layertap.report.terminal.check import render

from helpers import blamed, chain, corpus, float_cnn
from onnx_models import floats, save


def options(**pairs):
    return [word for key, value in pairs.items() for word in ("--backend-option", f"{key}={value}")]


def cause_case(shared, name):
    folder = shared / "cases/causes" / name
    return next(folder.glob("model.*")), "-i", folder / "inputs.npz"


def reproduced(cli, tmp_path, *arguments):
    """The result of the check, and the script that has shown its one fault."""
    result = cli("reduce", *arguments, "-o", "report", "--json", "-", status=0).json()
    (made,) = result["reproducers"]
    return result["check"], (tmp_path / made["folder"] / "repro.py").read_text()


@pytest.fixture
def convolution(tmp_path):
    text = "(float[1,3,8,8] x) => (float[1,4,6,6] y) { a = Conv(x, w) b = Tanh(a) y = Neg(b) }"
    return save(tmp_path / "m.onnx", text, w=floats(4, 3, 3, 3))


@pytest.mark.parametrize("precision", ["f32", pytest.param("f16", marks=pytest.mark.full)])
def test_the_gpu_ignores_the_stride_of_two_convolutions(shared, devices, precision):
    path, feeds = corpus(shared, "resnet8_int8")
    result = lt.check(path, "litert-gpu", feeds, backend_options={"precision": precision})
    assert blamed(result) == [("kernel", [6]), ("kernel", [10])]
    assert all("stride" in finding.cause for finding in result.findings)
    assert {(layer.ran_on, layer.ran_on_untouched) for layer in result.layers} == {("GPU", "GPU")}
    assert "Vulkan" in result.device.driver and result.device.name in render(result)


def test_a_gpus_reproducer_names_its_device(shared, devices, cli, tmp_path):
    arguments = *cause_case(shared, "litert-gpu-int8-1x1-stride"), "-b", "litert-gpu", *options(precision="f32")
    check, script = reproduced(cli, tmp_path, *arguments)
    comment = " ".join(script.split("import os")[0].replace("#", " ").split())
    assert all(check["device"][key] in comment for key in ("name", "driver", "cpu")) and "precision=f32" in comment


def test_the_gpu_tells_which_layers_it_left(devices):
    build = lt.Builder()
    x = build.layer("TANH", build.layer("ABS", build.input("x", (1, 4, 4, 4))))
    build.output(build.layer("GATHER_ND", x, np.array([[0, 1]], np.int32)))
    result = lt.check(build.graph(), "litert-gpu", backend_options={"precision": "f32"})
    assert (result.verdict, [layer.ran_on for layer in result.layers]) == ("ok", ["GPU", "GPU", "CPU"])
    assert "GATHER_ND" in result.device.reason


def test_a_gpu_that_takes_nothing_is_incomplete(devices):
    build = lt.Builder()
    build.output(build.layer("GATHER_ND", build.input("x", (2, 4, 4)), np.array([[0, 1]], np.int32)))
    result = lt.check(build.graph(), "litert-gpu")
    assert (result.verdict, result.device.taken) == ("incomplete", 0) and "GATHER_ND" in render(result)


def test_without_a_driver_the_gpu_says_so(devices, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", "missing.json")
    result = lt.check(chain("ABS"), "litert-gpu")
    assert result.verdict == "incomplete" and "No adapters found" in result.failure.reason


@pytest.mark.full
def test_shaders_that_dont_compile_are_no_finding(shared, devices):
    if "swiftshader" in (devices / "vulkan-driver/path").read_text():
        pytest.skip("needs a driver with float16")
    result = lt.check(*corpus(shared, "movenet_lightning_int8")[:1], "litert-gpu", timeout=600)
    assert (result.verdict, result.findings) == ("incomplete", []) and "driver failed" in result.failure.reason


def test_the_npus_options_are_checked_and_its_absence_is_told():
    given = {"qualcomm.htp_performance_mode": "burst", "qualcomm.vtcm_size": "4", "intel_openvino.configs_map": "A=b"}
    result = lt.check(chain("ABS"), "litert-npu", backend_options=given)
    assert result.verdict == "incomplete" and (result.failure or result.device.taken == 0)
    with pytest.raises(lt.InputError, match=r"qualcomm\.backend must be one of .*htp"):
        lt.check(chain("ABS"), "litert-npu", backend_options={"qualcomm.backend": "fast"})


@pytest.mark.parametrize(("precision", "found"), [("f16", "float16"), ("f32", "float32")])
def test_xnnpack_computes_in_the_precision_asked_for(backend, precision, found):
    result = lt.check(float_cnn(), backend("xnnpack"), backend_options={"precision": precision})
    if result.failure:
        pytest.skip("needs a CPU on which XNNPACK has float16 kernels")
    assert (result.verdict, result.precision) == ("ok", found)


def test_only_the_outputs_that_compiled_model_really_leaves_are_blamed(shared, backend):
    """Its taps on a computed shape are unwritten too, two in a row."""
    path, feeds = corpus(shared, "basic_pitch_float")
    result = lt.check(path, backend("xnnpack"), feeds, backend_options={"precision": "f16"})
    assert blamed(result) == [("kernel", [206]), ("kernel", [217]), ("kernel", [221])]


@pytest.mark.parametrize("precision", [{}, {"soc_model": 57}])
def test_qnn_rounds_ties_of_a_resize_up(shared, devices, cli, tmp_path, precision):
    arguments = *cause_case(shared, "qnn-resize-nearest-ties"), *options(providers="QNN", **precision)
    check, script = reproduced(cli, tmp_path, *arguments)
    (finding,) = check["findings"]
    assert finding["tensors"] == ["t2"] and "nearest_mode" in finding["cause"]
    assert {layer["ran_on"] for layer in check["layers"]} == {"QNN"}
    assert check["layers"][0]["arithmetic"] == ("float16" if precision else None)
    assert "'backend_type': 'htp'" in script


def test_qnns_subnormal_results_are_float16_too(shared, devices):
    path, feeds = shared / "corpus/onnx/mnist.onnx", shared / "corpus/feeds/mnist.npz"
    result = lt.check(path, inputs=feeds, backend_options={"providers": "QNN", "soc_model": 57})
    assert (result.verdict, result.precision) == ("ok", "float16")


def test_qnn_says_why_it_takes_no_open_shape(devices, tmp_path):
    path = save(tmp_path / "m.onnx", "(float[N,4] x) => (float[N,4] y) { y = Tanh(x) }")
    result = lt.check(path, backend_options={"providers": "QNN"})
    assert result.verdict == "incomplete" and "shape" in result.device.reason


@pytest.mark.parametrize("by_path", [False, True])
def test_webgpu_gets_the_options_that_are_not_ours(devices, convolution, by_path):
    provider = next(devices.glob("plugins/onnxruntime_ep_webgpu/*providers_webgpu.so")) if by_path else "WebGPU"
    given = {"providers": provider, "forceCpuNodeNames": "Tanh:0:1", "num_threads": 2}
    result = lt.check(convolution, backend_options=given)
    assert result.verdict == "ok", render(result)
    assert [layer.ran_on for layer in result.layers] == ["WebGpu", "CPU", "WebGpu"]
    assert [layer.delegated for layer in result.layers] == [True, False, True]


def test_a_plug_in_without_a_device_is_incomplete(devices, convolution, monkeypatch):
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "0")
    monkeypatch.setenv("VK_DRIVER_FILES", "missing.json")
    assert lt.check(convolution, backend_options={"providers": "WebGPU"}).verdict == "incomplete"


def test_a_provider_that_takes_nothing_is_never_ok(cli, convolution):
    done = cli("check", convolution, *options(providers="Azure"), status=3)
    assert "Azure took no layer" in done.stdout
    assert "Azure took no layer" in cli("run", convolution, *options(providers="Azure"), status=0).stderr


def test_an_old_release_tells_that_a_provider_took_nothing(cli, convolution, old_onnxruntime):
    done = cli("check", convolution, *options(providers="Azure"), "--python", old_onnxruntime, status=3)
    assert "Azure took no layer" in done.stdout


def test_quant_gives_no_figures_for_a_device_that_took_nothing(shared, cli):
    done = cli("quant", shared / "pairs/vww_qdq.onnx", *options(providers="Azure"), status=3)
    assert "Azure took no layer" in done.stderr


@pytest.mark.parametrize(
    ("name", "given", "says"),
    [
        ("armnn", {"compute": "GpuAcc,CpuRef"}, "has no GpuAcc"),
        ("onert", {"backends": "acl_cl;cpu"}, "libbackend_acl_cl"),
    ],
)
def test_a_missing_device_is_named(backend, name, given, says):
    result = lt.check(float_cnn(2), backend(name), backend_options=given)
    assert (result.verdict, result.device.taken) == ("incomplete", 0) and says in render(result)
    assert all(layer.delegated is False for layer in result.layers)


def test_openvino_gives_threads_to_its_cpu_alone(backend, convolution):
    given = {"device": "HETERO:CPU", "num_threads": 2, "precision": "f32"}
    result = lt.check(convolution, backend("openvino"), backend_options=given)
    assert result.verdict == "ok" and {layer.ran_on for layer in result.layers} == {"CPU"}, render(result)
    assert "THREADS" not in backend("openvino").reproducer({"device": "GPU"})
    with pytest.raises(lt.InputError, match="not for NPU"):
        lt.check(convolution, backend("openvino"), backend_options={"device": "NPU", "num_threads": 2})


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"providers": "CUDA"}, "no provider 'CUDA'"),
        ({"providers": "./missing.so"}, "can't load the provider"),
        ({"soc_model": 57}, "no option 'soc_model'"),
    ],
)
def test_a_provider_that_isnt_there_is_bad_usage(backend, convolution, given, says):
    with pytest.raises(lt.InputError, match=re.escape(says)):
        lt.check(convolution, backend("onnxruntime"), backend_options=given)


def test_opencv_as_a_plug_in_pads_the_wrong_side(shared, devices, cli, tmp_path):
    check, _ = reproduced(cli, tmp_path, *cause_case(shared, "opencv-same-lower"), "-b", "opencv")
    (finding,) = check["findings"]
    assert finding["tensors"] == ["t2"] and re.search("(?i)side|lower|upper", finding["cause"])


def test_instrumented_onnx_loads_in_opencv(devices, cli, convolution, tmp_path):
    cli("instrument", convolution, "-o", "probe.onnx", status=0)
    subprocess.run(
        [sys.executable, "-c", "import cv2; cv2.dnn.readNetFromONNX('probe.onnx')"], check=True, cwd=tmp_path
    )


@pytest.mark.parametrize("name", ["toy_transformer_kv_float", "movenet_lightning_int8", "dtln_float", "while_loop"])
def test_instrumented_tflite_loads_in_compiled_model(shared, cli, tmp_path, name):
    from ai_edge_litert.compiled_model import CompiledModel

    cli("instrument", corpus(shared, name)[0], "-o", "probe.tflite", status=0)
    model = CompiledModel.from_file(str(tmp_path / "probe.tflite"))
    assert len(model.create_output_buffers(0)) == len(lt.load(tmp_path / "probe.tflite").outputs)


@pytest.mark.parametrize(("channels", "verdict"), [(128, "ok"), (129, "fault")])
def test_webgpu_is_wrong_on_129_channels(devices, tmp_path, channels, verdict):
    text = f"(float[1,{channels},4] x) => (float[1,128,4] y) {{ y = Conv<pads=[1,1]>(x, w) }}"
    path = save(tmp_path / "m.onnx", text, w=floats(128, channels, 3))
    assert lt.check(path, backend_options={"providers": "WebGPU"}).verdict == verdict
