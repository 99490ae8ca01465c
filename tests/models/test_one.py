"""Circle files and nnpackages."""

import json
import zipfile

import numpy as np
import pytest

import layertap as lt

from helpers import chain, run


@pytest.mark.parametrize("name", ["xnnpack", "tflm", "onert", "reference"])
@pytest.mark.parametrize("path", ["circle/test_onnx.circle", "pkg_v1_1_circle"])
def test_a_circle_model_gives_onerts_published_result(shared, backend, name, path):
    x = (np.arange(3 * 224 * 224) % 255 / 255).astype(np.float32).reshape(1, 3, 224, 224)
    y = run(lt.load(shared / "samples/one" / path), backend(name), {"input": x})["Identity"]
    assert [y.min(), y.max(), y.mean()] == pytest.approx([0, 0.367781, 0.121628], abs=1e-6)


@pytest.mark.parametrize("path", ["pkg_v1_0_tflite", "pkg_v1_0_tflite.zip", "pkg_v1_3_two_models"])
def test_packages_run_and_check(cli, shared, tmp_path, path):
    package, x = shared / "samples/one" / path, shared / "samples/one/dumps/input.0"
    cli("run", "--nnpackage", package, "-i", x, "-d", "y", "--dump-format", "raw", status=0)
    np.testing.assert_allclose(
        *(np.fromfile(each, "<f4") for each in (tmp_path / "y.0", x.with_name("output.0"))), atol=1e-6
    )
    layers = cli("check", package, "-i", x, "--json", "-", status=0).json()["layers"]
    assert [layer["index"] for layer in layers] == list(range(7))


def test_settings_and_old_operator_codes_are_read(shared):
    assert lt.load(shared / "samples/one/pkg_v1_1_circle").settings == {"BACKENDS": "cpu", "EXECUTOR": "Linear"}
    graph = lt.load(shared / "samples/one/circle/while_000.circle")
    operators = [[layer.operator for layer in each.operations] for each in (graph, *graph.bodies())]
    assert operators == [["WHILE"], ["EQUAL"], ["ADD", "CUSTOM:BatchMatMulV2"]]


@pytest.fixture
def norms(tmp_path):
    build, gamma, beta = lt.Builder(), np.float32([1, 2, 3]), np.float32([0, -1, 1])
    x = build.layer("ABS", build.input("x", (2, 4, 5, 3)))
    x = build.layer("INSTANCE_NORM", x, gamma, beta, epsilon=0.125, fused_activation_function="RELU")
    build.output(build.layer("RMS_NORM", x, gamma, epsilon=0.25, name="y"))
    lt.save(build.graph(), tmp_path / "norms.circle")
    return tmp_path / "norms.circle"


def test_circles_own_schema_reads_what_we_write(norms):
    circle = pytest.importorskip("circle_schema.v0_10.circle.Model")
    model = circle.ModelT.InitFromPackedBuf(norms.read_bytes(), 0)
    instance, rms = (each.builtinOptions for each in model.subgraphs[0].operators[1:])
    assert (model.version, [code.deprecatedBuiltinCode for code in model.operatorCodes][1:]) == (0, [-2, -6])
    assert (instance.epsilon, instance.fusedActivationFunction, rms.epsilon) == (0.125, 1, 0.25)


def test_circles_own_operators_run_on_the_reference(cli, norms, tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 4, 5, 3)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    assert "falling back to reference" in cli("run", norms, "-i", "x.npy", "-d", "y.npz", status=0).stderr
    x = np.abs(x) - np.abs(x).mean((1, 2), keepdims=True)
    x = np.maximum(x / np.sqrt(x.var((1, 2), keepdims=True) + 0.125) * [1, 2, 3] + [0, -1, 1], 0)
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * [1, 2, 3]
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"], expected, atol=1e-5)
    layers = cli("check", norms, "--json", "-", status=3).json()["layers"]
    assert [layer["status"] for layer in layers] == ["ok", "unchecked", "unchecked"]


def package(folder, **manifest):
    (folder / "metadata").mkdir(parents=True)
    for name in ("a", "b"):
        lt.save(chain("SIN"), folder / f"{name}.tflite")
    (folder / "metadata/MANIFEST").write_text(json.dumps({"models": ["a.tflite"]} | manifest), "utf-8-sig")
    return folder


TWO = {"models": ["a.tflite", "b.tflite"], "pkg-inputs": ["1:0:0"], "pkg-outputs": ["0:0:0", "1:0:0"]}
LINK = {"model-connect": [{"from": "1:0:0", "to": ["0:0:0"]}]}


def test_chained_models_run_in_the_order_of_their_connections_despite_equal_names(tmp_path):
    results = run(lt.load(package(tmp_path, **TWO, **LINK)), "reference", {"1:x": np.ones((2, 8), np.float32)})
    assert [each[0, 0] for each in results.values()] == pytest.approx([np.sin(np.sin(1)), np.sin(1)])


def test_connected_models_of_different_types_are_converted(tmp_path):
    package(tmp_path, **TWO, **LINK)
    build = lt.Builder()
    build.output(build.layer("RELU", build.input("q", (2, 8), "int8", lt.Quantization(0.01)), name="y"))
    lt.save(build.graph(), tmp_path / "a.tflite")
    assert run(lt.load(tmp_path), "reference", {"x": np.ones((2, 8), np.float32)})["y"][0, 0] == 84


@pytest.mark.parametrize(
    ("manifest", "says"),
    [
        ({"models": []}, "lists no models"),
        ({"models": "a.tflite"}, "list of strings"),
        ({"models": ["c.tflite"]}, "has no c.tflite"),
        ({"models": ["../outside.tflite"]}, "leaves the package"),
        ({"models": ["link.tflite"]}, "leaves the package"),
        ({"configs": ["../../outside.tflite"]}, "leaves the package"),
        ({"model-types": ["tvn"]}, "unsupported model type 'tvn'"),
        ({"major-version": "2"}, "major version"),
        (TWO, "must be in pkg-inputs or in model-connect"),
        (TWO | {"model-connect": [{"from": "1:0:7", "to": []}]}, "none of the models' outputs"),
        (TWO | {"model-connect": [{"from": "0:0:0", "to": ["0:0:0"]}]}, "in a circle"),
        (TWO | {"model-connect": [3]}, "needs the lists"),
    ],
)
def test_a_bad_manifest_names_the_cause(tmp_path, manifest, says):
    lt.save(chain("SIN"), tmp_path / "outside.tflite")
    (package(tmp_path / "p", **manifest) / "link.tflite").symlink_to(tmp_path / "outside.tflite")
    with pytest.raises(lt.InputError, match=says):
        lt.load(tmp_path / "p")


@pytest.mark.parametrize(
    ("members", "says"),
    [
        ({"metadata/MANIFEST": "{"}, "not valid JSON"),
        ({"a.tflite": "x"}, "no nnpackage"),
        ({"../a.tflite": "x"}, "leaves the package"),
        ({"metadata/MANIFEST": '{"models": ["a"]}', "a": 2**28 + 1}, "too large"),
    ],
)
def test_a_bad_zip_names_the_cause(cli, tmp_path, members, says):
    with zipfile.ZipFile(tmp_path / "p.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, bytes(content) if isinstance(content, int) else content)
    assert says in cli("run", "p.zip", status=2).stderr
