"""ONNX models in every command."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import layertap as lt
from layertap.report.terminal.check import render

from helpers import EXACT_INTEGERS, blamed, chain, in_float32, planted, run, shared_names
from onnx_models import floats, integers, onnx, save

CNN = """(float[1,2,6,6] x) => (float[1,3,6,6] y) {
    p = Pad(x, pads)  c = Conv(p, w, b)  t = Transpose<perm=[0,2,3,1]>(c)
    r = Relu(t)  y = Transpose<perm=[0,3,1,2]>(r) }"""
CNN_CONSTANTS = {"pads": np.int64([0, 0, 2, 1, 0, 0, 0, 1]), "w": floats(3, 2, 3, 3), "b": floats(3)}
X = {"x": floats(1, 2, 6, 6)}
LOOP = """(float[4] x) => (float[4] y, float[?,4] steps) {
    a = Abs(x)
    y, steps = Loop(n, yes, x) <body = step (int64 i, bool go, float[4] v) => (bool on, float[4] next, float[4] seen) {
        on = Identity(go)  m = Mul(v, a)  next = Add(m, k)  seen = Sin(next) }> }"""
LOOP_CONSTANTS = {"n": np.int64(4), "yes": np.bool_(True), "k": floats(4)}


@pytest.fixture
def cnn(tmp_path):
    return save(tmp_path / "m.onnx", CNN, **CNN_CONSTANTS)


def ok(result):
    assert result.verdict == "ok", render(result)
    assert {layer.judged_by for layer in result.layers} == {"reference"}, render(result)
    return result


@pytest.mark.parametrize("model", shared_names("corpus/onnx/*") + shared_names("pairs/*.onnx"))
def test_published_models_are_ok_and_survive_rewriting(shared, backend, tmp_path, model):
    path = next(shared.glob(f"*/**/{model}.onnx"))
    feeds = shared / f"corpus/feeds/{model}.npz"
    graph = lt.load(path)
    inputs = dict(np.load(feeds)) if "corpus" in path.parts else {"input": floats(*graph.inputs[0].shape)}
    ok(lt.check(path, backend("onnxruntime"), inputs, backend_options=EXACT_INTEGERS))
    lt.save(graph, tmp_path / "same.onnx")
    assert onnx.load(tmp_path / "same.onnx") == onnx.load(path)
    graph.origin = None
    np.testing.assert_equal(*(run(each, backend("onnxruntime"), inputs) for each in (graph, lt.load(path))))


def test_the_old_pad_fusion_fault_shows_through_another_interpreter(cli, shared, old_onnxruntime):
    case = shared / "faults/ort-pad-maxpool-fusion"
    arguments = "check", case / "model.onnx", "-i", case / "inputs.npz", "--json", "-"
    findings = cli(*arguments, "--python", old_onnxruntime, status=1).json()["findings"]
    assert [(each["kind"], each["tensors"]) for each in findings] == [("fusion", ["t7", "t8"])]
    cli(*arguments, status=0)


def test_the_optimization_level_is_an_option(shared, backend):
    case = shared / "faults/ort-transpose-matvec-fusion"
    ok(lt.check(case / "model.onnx", backend("onnxruntime"), case / "inputs.npz", backend_options={"level": "disable"}))
    with pytest.raises(lt.InputError, match="no provider 'Abacus'"):
        lt.check(case / "model.onnx", backend("onnxruntime"), backend_options={"providers": "Abacus"})


def test_taps_keep_the_integer_kernels_of_an_int8_qdq_model(shared, backend):
    result = lt.check(shared / "pairs/vww_qdq.onnx", backend("onnxruntime"))
    assert "30 without taps, and 30 with them" in " ".join(result.notes)


def test_a_qdq_group_is_one_layer_with_its_operators_index_and_its_quantized_tensor(tmp_path, backend):
    text = """(float[1,2,6,6] x) => (float[1,3,6,6] y) {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  v = DequantizeLinear<axis=0>(w, scales)
        c = Conv<pads=[1,1,1,1]>(d, v)  r = Relu(c)  out = QuantizeLinear(r, s, z)  y = DequantizeLinear(out, s, z) }"""
    constants = {
        "s": np.float32(0.02),
        "z": np.uint8(100),
        "w": integers("int8", 3, 2, 3, 3),
        "scales": np.float32([0.01, 0.02, 0.005]),
    }
    path = save(tmp_path / "m.onnx", text, **constants)
    layers = ok(lt.check(path, backend("onnxruntime"))).layers
    assert [(each.index, each.tensors, each.unit) for each in layers] == [
        (0, ["q"], "steps"),
        (3, ["out"], "steps"),
        (6, ["y"], "absolute"),
    ]

    def shifted(graph, layer):
        layer.options["pads"] = (2, 2, 0, 0)

    assert blamed(lt.check(path, planted(backend("onnxruntime"), {"out": shifted}))) == [("kernel", [3])]


@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
def test_a_loop_that_captures_outer_values_is_checked_inside(tmp_path, backend, name):
    path = save(tmp_path / "m.onnx", LOOP, **LOOP_CONSTANTS)
    result = ok(lt.check(path, backend(name), backend_options=in_float32(name)))
    assert [each.operator for each in result.layers if each.subgraph == 1] == ["Identity", "Mul", "Add", "Sin"]


def test_scan_and_local_functions_are_checked_inside(tmp_path, backend):
    text = """(float[3,4] x) => (float[3,4] y) {
        last, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_directions = [1],
            body = step (float[4] s, float[4] v) => (float[4] t, float[4] u) { t = Add(s, v)  u = Tanh(t) }>
        y = local.Leaky<slope = 0.3>(sums) }"""
    function = """<domain: "local", opset_import: ["": 17]> Leaky <slope> (a) => (b) { c = Neg(a)
        b = LeakyRelu<alpha: float = @slope>(c) }"""
    result = ok(lt.check(save(tmp_path / "m.onnx", text, functions=function, start=floats(4)), backend("onnxruntime")))
    assert [each.operator for each in result.layers] == ["Scan", "local.Leaky", "Add", "Tanh", "Neg", "LeakyRelu"]


Q = {"s": np.float32(0.03), "z": np.uint8(120), "t": np.float32(1 / 256), "o": np.uint8(0)}
U8, F32 = "uint8[2,3,4,16]", "float[2,4,16]"
W8 = {"w": integers("int8", 16, 5), "ws": np.abs(floats(5)) / 50, "wz": np.zeros(5, np.int8), "b": floats(5)}
MS = "com.microsoft."
ONE_LAYER = [
    (U8, f"{MS}QLinearAdd(x, s, z, x, t, o, s, z)", Q),
    (U8, f"{MS}QLinearMul(x, s, z, x, t, o, s, z)", Q),
    (U8, f"{MS}QLinearSigmoid(x, s, z, t, o)", Q),
    (U8, f"{MS}QLinearLeakyRelu<alpha=0.2>(x, s, z, s, z)", Q),
    (U8, f"{MS}QLinearSoftmax<opset=13, axis=1>(x, s, z, t, o)", Q),
    (U8, f"{MS}QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)", Q),
    (U8, f"{MS}QLinearAveragePool<kernel_shape=[2,3], pads=[1,1,0,1]>(x, s, z, s, z)", Q),
    (U8, f"{MS}QLinearConcat<axis=1>(s, z, x, s, z, x, t, o)", Q),
    ("uint8[3,16]", f"{MS}QGemm(x, s, z, w, ws, wz, c, s, z)", Q | W8 | {"c": integers("int8", 5).astype(np.int32)}),
    (U8, f"{MS}MatMulIntegerToFloat(x, w, s, ws, z, wz, b)", Q | W8),
    (F32, f"{MS}DynamicQuantizeMatMul(x, w, ws, wz, b)", W8),
    (F32, f"{MS}MatMulNBits<K=16, N=5, bits=4, block_size=16>(x, n, ws)", W8 | {"n": integers("uint8", 5, 1, 8)}),
    (F32, f"{MS}Gelu(x)", {}),
    (F32, f"{MS}QuickGelu(x)", {}),
    (F32, f"{MS}BiasGelu(x, b)", {"b": floats(16)}),
    (F32, f"{MS}FastGelu(x, b)", {"b": floats(16)}),
    (F32, f"{MS}FusedMatMul<transA=1, alpha=0.5>(x, x)", {}),
    (
        "float[3,16]",
        f'{MS}FusedGemm<activation="LeakyRelu", activation_alpha=0.1, transB=1>(x, x, b)',
        {"b": floats(3)},
    ),
    ("float[1,2,6,6]", f'{MS}FusedConv<activation="Clip", activation_params=[0.0,0.5]>(x, w, b)', CNN_CONSTANTS),
    (F32, f"{MS}SkipLayerNormalization(x, x, g, b, g)", {"g": floats(16), "b": floats(16, seed=1)}),
    (F32, f"{MS}SkipSimplifiedLayerNormalization(x, x, g, b)", {"g": floats(16), "b": floats(16, seed=1)}),
    (F32, "SimplifiedLayerNormalization(x, g)", {"g": floats(16)}),
    (
        "float[5,2,4]",
        'LSTM<hidden_size=3, direction="bidirectional", clip=0.9>(x, w, r, b, n)',
        {"w": floats(2, 12, 4), "r": floats(2, 12, 3), "b": floats(2, 24), "n": np.int32([5, 3])},
    ),
    (
        "float[5,2,4]",
        "GRU<hidden_size=3, linear_before_reset=1>(x, w, r, b)",
        {"w": floats(1, 9, 4), "r": floats(1, 9, 3), "b": floats(1, 18)},
    ),
    (
        "float[1,4,5,5]",
        "ConvTranspose<group=2, strides=[2,3], output_padding=[1,0], pads=[1,0,1,2]>(x, w)",
        {"w": floats(4, 3, 3, 3)},
    ),
    ("float[1,2,7,9]", "AveragePool<kernel_shape=[3,2], strides=[3,2], ceil_mode=1, count_include_pad=1>(x)", {}),
    (
        "float[1,2,7,9]",
        'Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, , , n)',
        {"n": np.int64([1, 2, 11, 1])},
    ),
    (
        "float[1,2,7,9]",
        'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , f)',
        {"f": np.float32([1, 1, 1.4, 0.7])},
    ),
]
OLD_RULES = [
    (11, "Softmax<axis=1>(x)", {}),
    (9, "Clip<min=-0.1, max=0.4>(x)", {}),
    (9, "Slice<starts=[1], ends=[-1], axes=[2]>(x)", {}),
    (10, 'Pad<pads=[0,1,2,0,0,1], mode="reflect">(x)', {}),
    (11, "ReduceSum<axes=[1], keepdims=0>(x)", {}),
    (11, "Unsqueeze<axes=[0,2]>(x)", {}),
    (7, "Upsample<scales=[1.0,2.0,3.0]>(x)", {}),
    (10, "Resize(x, f)", {"f": np.float32([1, 0.6, 1.5])}),
]


@pytest.mark.parametrize(
    ("opset", "given", "node", "constants"),
    [(17, *each) for each in ONE_LAYER] + [(opset, F32, *rest) for opset, *rest in OLD_RULES],
    ids=lambda value: value.split("(")[0].split("<")[0] if isinstance(value, str) and "(" in value else "",
)
def test_contributed_operators_and_old_opsets_agree_with_onnx_runtime(tmp_path, backend, opset, given, node, constants):
    kind = "uint8" if "QLinear" in node or "QGemm" in node else "float"
    ok(
        lt.check(
            save(tmp_path / "m.onnx", f"({given} x) => ({kind}[] y) {{ y = {node} }}", opset, **constants),
            backend("onnxruntime"),
        )
    )


def test_dynamic_quantization_is_ok_tapped_and_fused(tmp_path, backend):
    text = """(float[4,16] x) => (float[4,5] y) { q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, z, wz)
        f = Cast<to=1>(i)  both = Mul(s, ws)  m = Mul(f, both)  y = Add(m, b) }"""
    ok(lt.check(save(tmp_path / "m.onnx", text, **W8), backend("onnxruntime"), samples=5))


def test_an_operator_that_the_reference_lacks_gets_a_second_opinion(tmp_path, backend):
    backend("openvino")
    text = "(float[1,1,4,4] x) => (float[1,1,1,1] y) { y = RoiAlign<sampling_ratio = 2>(x, box, batch) }"
    path = save(tmp_path / "m.onnx", text, box=np.float32([[1, 1, 3, 3]]), batch=np.int64([0]))
    result = lt.check(path, backend("onnxruntime"))
    assert (result.verdict, result.layers[0].judged_by) == ("ok", "openvino")


def test_openvino_in_bfloat16_is_recognised(shared, backend):
    model, feeds = shared / "corpus/tflite/resnet8_float.tflite", shared / "corpus/feeds/resnet8_float.npz"
    full, short = (
        ok(lt.check(model, backend("openvino"), feeds, backend_options={"precision": p})) for p in ("f32", "bf16")
    )
    # A processor without AVX-512 has no bfloat16 kernels, and stays in float32.
    has_kernels = max(layer.drift for layer in short.layers) > 1e-3
    assert (full.precision, short.precision) == ("float32", "bfloat16" if has_kernels else "float32")


@pytest.mark.parametrize("option", ["simplify", "reduce_fp32_to_fp16", "reduce_fp32_to_bf16"])
def test_passes_rewrite_onnx_too(cnn, backend, option):
    graph = lt.load(cnn)
    plain, rewritten = (run(graph, backend("onnxruntime"), X, **options)["y"] for options in ({}, {option: True}))
    np.testing.assert_allclose(rewritten, plain, atol=0.02)
    if option == "simplify":
        network = lt.optimize(graph, ["reference"], lt.OptimizerOptions(simplify=True))
        assert [each.operator for each in network.graph.operations] == ["Conv", "Relu"]
    else:
        assert np.abs(rewritten - plain).max() > 1e-5


def test_run_and_info_take_onnx(cli, cnn, tmp_path):
    assert "on onnxruntime" in cli("run", cnn, "--all-layers", "-d", "all.npz", status=0).stdout
    assert set(np.load(tmp_path / "all.npz")) == {*"xpctry", "__layertap__"}
    assert "onnxruntime supports all 5" in cli("info", cnn, "-b", "onnxruntime", status=0).stdout
    assert "can't read a model in the onnx format" in cli("check", cnn, "-b", "xnnpack", status=2).stderr


@pytest.fixture
def external(cnn, tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/m.onnx"
    onnx.save(onnx.load(cnn), path, save_as_external_data=True, location="weights.bin", size_threshold=100)
    return path


def test_external_data_is_read_and_written(external, backend, tmp_path):
    ok(lt.check(external, backend("onnxruntime")))
    lt.save(lt.load(external), tmp_path / "copy.onnx")
    np.testing.assert_array_equal(lt.load(tmp_path / "copy.onnx").operations[1].inputs[1].data, CNN_CONSTANTS["w"])


@pytest.mark.parametrize(
    ("damage", "says"),
    [("missing", "which is missing"), ("short", "doesn't hold"), ("outside", "outside the model's folder")],
)
def test_bad_external_data_names_the_cause(cli, external, tmp_path, damage, says):
    weights = external.with_name("weights.bin")
    weights.rename(tmp_path / "weights.bin")
    if damage == "short":
        weights.write_bytes(b"abc")
    elif damage == "outside":
        external.write_bytes(external.read_bytes().replace(b"weights.bin", b"../ghts.bin"))
        (tmp_path / "weights.bin").rename(tmp_path / "ghts.bin")
    assert says in cli("check", external, status=2).stderr


@pytest.mark.parametrize(
    ("opset", "shape", "says"), [(99, "2", "uses opset 99"), (6, "2", "uses opset 6"), (17, "N,width", "--shape x=")]
)
def test_unknown_opsets_and_unsettled_axes_name_the_way_out(cli, tmp_path, opset, shape, says):
    save(tmp_path / "m.onnx", f"(float[{shape}] x) => (float[{shape}] y) {{ y = Abs(x) }}", opset)
    assert says in cli("check", "m.onnx", status=2).stderr


def test_every_truncation_is_an_error_or_a_model(cnn, tmp_path):
    whole, refused = cnn.read_bytes(), 0
    for length in range(1, len(whole), 5):
        (path := tmp_path / f"{length}.onnx").write_bytes(whole[:length])
        try:
            lt.load(path)
        except lt.InputError:
            refused += 1
    assert refused >= len(whole) // 5 - 3


def test_tflite_users_never_import_onnx_and_a_missing_extra_is_explained(cnn, tmp_path):
    lt.save(chain("ABS"), tmp_path / "m.tflite")
    blocked = "import sys; sys.modules['onnx'] = None; from layertap.cli import script; script()"
    for model, status, says in ((tmp_path / "m.tflite", 0, ""), (cnn, 2, 'pip install ".[onnx]"')):
        done = subprocess.run([sys.executable, "-c", blocked, "check", model], capture_output=True, text=True)
        assert done.returncode == status and says in done.stderr


# Notes and refuses every internet socket and every name lookup.
WATCH = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
static int note(const char *what) {
    FILE *log = fopen(getenv("NETWORK_LOG"), "a");
    fputs(what, log);
    fclose(log);
    return -1;
}
int socket(int family, int type, int protocol) {
    if (family == AF_INET || family == AF_INET6) return note("socket\n");
    return ((int (*)(int, int, int))dlsym(RTLD_NEXT, "socket"))(family, type, protocol);
}
int getaddrinfo(const char *name, const char *service, const void *hints, void *result) { return note("lookup\n"); }
"""


@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
def test_no_backend_tries_to_reach_the_network(cli, cnn, backend, tmp_path, name):
    backend(name)
    if not shutil.which("cc") or sys.platform != "linux":
        pytest.skip("needs Linux and a C compiler")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "watch.so"], input=WATCH.encode(), check=True
    )
    (home := tmp_path / "home").mkdir()
    log = tmp_path / "network.log"
    # Telemetry is often quiet in CI, and this test must not lean on that or on the tests' own setting.
    env = {key: value for key, value in os.environ.items() if key not in ("CI", "ORT_DISABLE_TELEMETRY")}
    env |= {"LD_PRELOAD": str(tmp_path / "watch.so"), "NETWORK_LOG": str(log), "HOME": str(home)}
    precision = ["--backend-option", "precision=f32"] if name == "openvino" else []
    cli("check", cnn, "-b", name, *precision, env=env, status=0)
    assert not log.exists() and not list(home.iterdir())
    subprocess.run([sys.executable, "-c", "import socket; socket.socket()"], env=env, capture_output=True)
    assert log.read_text() == "socket\n"
