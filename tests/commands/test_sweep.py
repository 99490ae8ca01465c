"""`sweep` on real runtimes, as a user runs it."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import layertap as lt

from helpers import chain, corpus
from listed_faults import LISTED, RUNTIMES

ON_THIS_CPU = [
    fault for fault in LISTED if fault.runtime in ("litert-ref", "xnnpack", "tflm", "armnn", "onnxruntime", "openvino")
]
#: One of each kind of probe is in every run, and the rest in the full one.
QUICK = ("sqrt-truncates", "merged-lstm-state", "tflm-int32-add", "ort-transpose-matvec-fusion", "ort-double-qdq-pairs")


@pytest.mark.parametrize(
    "fault",
    [pytest.param(each, id=each.name, marks=[pytest.mark.full] * (each.name not in QUICK)) for each in ON_THIS_CPU],
)
def test_a_listed_fault_is_found(fault, backend):
    name, keywords = RUNTIMES[fault.runtime]
    operator = fault.operators.split()[-1].removeprefix("CUSTOM:")
    probes = 300 if "LSTM" in operator and name != "tflm" else 500
    assert fault.is_in(lt.sweep(backend(name), operators=[operator], probes=probes, **keywords))


def test_healthy_operators_raise_no_alarm(backend):
    operators = "Conv,ConvTranspose,Gemm,Softmax,LayerNormalization,BatchNormalization,LeakyRelu,Pad,Slice,TopK,Erf"
    result = lt.sweep(
        backend("onnxruntime"), operators=operators, probes=1200, backend_options={"session.x64quantprecision": 1}
    )
    assert (result.verdict, result.findings) == ("ok", [])


def test_products_that_saturate_without_vnni_are_one_finding_in_all_operators(backend):
    operators = ["Gemm", "MatMulInteger", "QLinearConv", "com.microsoft.QAttention"]
    result = lt.sweep(backend("onnxruntime"), operators=operators, probes=500)
    # With VNNI nothing is wrong.
    assert len(result.findings) == any(cell.wrong for cell in result.table)
    for finding in result.findings:
        assert (finding.operators, "x64quantprecision=1" in finding.workaround) == (operators, True)
        assert finding.cause.startswith("adds each pair of products in 16 bits")


def test_a_skipped_activation_is_one_finding_also_where_it_comes_to_less_than_a_step():
    result = lt.sweep("litert-ref", operators="SUB,AVERAGE_POOL_2D", seed=71, probes=1500)
    assert [finding.cause for finding in result.findings] == ["skips the fused activation TANH"]


def test_findings_folders_reports_and_known_faults(cli, tmp_path):
    arguments = "sweep", "-b", "litert-ref", "--operators", "matrix_diag,FLOOR", "--probes", 80
    done = cli(*arguments, "-o", "found", "--json", "r.json", "--junit", "r.xml", "--html", "r.html", status=1)
    assert "cause      pads with 0 instead of the zero point" in done.stdout and "FAULT: 1 fault." in done.stdout
    assert ["MATRIX_DIAG", "ok", "WRONG", "ok"] in [line.split() for line in done.stdout.splitlines()]
    written = json.loads((tmp_path / "r.json").read_text())
    (finding,) = written["findings"]
    assert (written["format"], written["verdict"], written["tried"]) == ("layertap.sweep/1", "fault", 80)
    assert finding["operators"] == ["MATRIX_DIAG"] and "zero point not 0" in finding["condition"]
    script = subprocess.run([sys.executable, tmp_path / finding["folder"] / "repro.py"], capture_output=True, text=True)
    assert script.returncode == 1 and "FAULT:" in script.stderr
    failed = [case.get("name") for case in ElementTree.parse(tmp_path / "r.xml").iter("testcase") if len(case)]
    assert failed == ["verdict", "tflite MATRIX_DIAG int8"]
    assert 'href="#finding-1"' in (tmp_path / "r.html").read_text()

    again = cli(*arguments, "--seed", 7, "--known", "r.json", "--junit", "r.xml", status=0)
    assert "no new fault" in again.stdout and ElementTree.parse(tmp_path / "r.xml").getroot().get("failures") == "0"
    more = cli(*arguments, "--operators", "MATRIX_DIAG,SQRT", "--known", "r.json", "--json", "-", status=1).json()
    assert [(each["operators"], each["known"]) for each in more["findings"]] == [
        (["SQRT"], False),
        (["MATRIX_DIAG"], True),
    ]


def test_other_processes_find_the_same(cli):
    arguments = "sweep", "-b", "litert", "--operators", "MATRIX_DIAG", "--probes", 60, "--json", "-"
    alone, shared = (cli(*arguments, *more, status=1).json() for more in ((), ("--jobs", 2)))
    assert shared["tried"] == 60 and shared["findings"][0]["cause"] == alone["findings"][0]["cause"]


def test_a_cluster_finds_the_same():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, processes=False, dashboard_address=None, protocol="tcp", host="127.0.0.1"
    ) as cluster:
        result = lt.sweep("litert", operators="MATRIX_DIAG", probes=60, scheduler=cluster.scheduler_address)
    assert result.tried == 60 and result.findings[0].cause == "pads with 0 instead of the zero point"


def test_a_real_crash_is_reported_apart_and_the_sweep_goes_on(backend):
    result = lt.sweep(backend("armnn"), operators="TRANSPOSE,TANH", probes=200, seconds=40)
    assert {name for crash in result.crashes for name in crash.operators} == {"TRANSPOSE"}
    assert all(cell.right for cell in result.table if (cell.operator, cell.type) == ("TANH", "float32"))
    assert not any("TRANSPOSE" in finding.operators for finding in result.findings)


def test_a_command_is_swept(cli, tmp_path):
    (tmp_path / "board.py").write_text(
        "import sys, numpy as np\n"
        "from ai_edge_litert.interpreter import Interpreter\n"
        "model = Interpreter(sys.argv[1]); model.allocate_tensors()\n"
        "for at, each in enumerate(model.get_input_details()):\n"
        "    model.set_tensor(each['index'], np.load(f'{sys.argv[2]}/{at}.npy'))\n"
        "model.invoke()\n"
        "for at, each in enumerate(model.get_output_details()):\n"
        "    model.get_tensor(each['index']).tofile(f'{sys.argv[3]}/{at}.bin')\n"
    )
    run = f"run={sys.executable} board.py {{model}} {{inputs}} {{outputs}}"
    arguments = "-b", "command", "--backend-option", run, "--backend-option", "inputs=npy", "--operators", "MATRIX_DIAG"
    result = cli("sweep", *arguments, "--probes", 12, "--seconds", 40, "-o", "found", "--json", "-", status=1).json()
    assert [(each["types"], bool(each["folder"])) for each in result["findings"]] == [(["int8"], True)]


def test_another_machine_is_swept(cli):
    arguments = "-b", "litert", "--remote", sys.executable, "--operators", "MATRIX_DIAG", "--probes", 30
    result = cli("sweep", *arguments, "--json", "-", status=1).json()
    assert result["device"]["remote"] == sys.executable and len(result["findings"]) == 1


def test_a_gpu_is_wrong_on_two_layers_of_a_real_model(shared, devices):
    result = lt.sweep("litert-gpu", like=corpus(shared, "resnet8_int8")[0], operators="CONV_2D", probes=40)
    assert [(each.layers, "stride" in each.cause) for each in result.findings] == [([6, 10], True)]


def test_what_a_device_leaves_to_the_cpu_is_unsupported(devices):
    result = lt.sweep("litert-gpu", operators="BUCKETIZE", probes=6)
    assert {cell.status for cell in result.table} == {"unsupported"} and result.verdict == "incomplete"


def test_a_healthy_model_is_ok_and_one_that_is_refused_is_not(shared, backend):
    assert lt.sweep(backend("xnnpack"), like=corpus(shared, "resnet8_int8")[0], probes=150).verdict == "ok"
    result = lt.sweep(backend("tflm"), like=chain("ABS", "SIGN"), probes=20)
    assert (result.verdict, result.unjudged_layers) == ("incomplete", [1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--operators", "CONV2D"], "Did you mean CONV_2D?"),
        (["--format", "onnx"], "can't read a model in the onnx format"),
        (["--seconds", "0"], "above 0"),
        (["--known", "other.json"], "other.json is no result"),
        (["--like", "other.json"], "other.json"),
        (["-i", "other.json"], "Add --like MODEL"),
        (["-o", "other.json"], "is a file"),
        (["--backend-option", "speed=9", "--probes", "1"], "speed"),
    ],
)
def test_bad_usage(cli, tmp_path, arguments, words):
    (tmp_path / "other.json").write_text("{}")
    assert words in cli("sweep", "-b", "litert", *arguments, status=2).stderr


@pytest.mark.parametrize(
    ("causes", "cause"),
    [
        (["keeps 8 bits; or keeps 10 bits (2 mistakes fit)", "keeps 10 bits", None], "keeps 10 bits"),
        (["ignores stride_h=2", "ignores stride_w=3"], "ignores stride_h=2"),
        (["skips the bias", "swaps its operands"], "skips the bias; or swaps its operands"),
        (["skips the bias", "swaps its operands", None], None),
        (["skips the bias", None, None], None),
    ],
)
def test_the_cause_that_several_probes_agree_on(causes, cause):
    from layertap.sweeping.witnesses import Testimony, Witnesses

    assert Witnesses([Testimony(100, each, None) for each in causes]).cause == cause
