"""`--remote`: through a shell, and over a real ssh hop on loopback to an emulated Arm board."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import layertap as lt
from layertap.backends.sent_once import Store

from helpers import chain, corpus, float_cnn
from onnx_models import floats, onnx, save
from processes import interruptible, processes_in, wait_until

PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def far(tmp_path):
    """Makes a command that starts Python with a temporary folder of its own, which must be empty afterwards."""
    (folder := tmp_path / "far").mkdir()

    def command(before="", pipe=""):
        script = tmp_path / "link.sh"
        script.write_text(f'cd {folder}; export TMPDIR=$PWD HOME=$PWD\n{before}\n{pipe} {PYTHON} "$@"\n')
        return f"sh {script}"

    yield command
    assert wait_until(lambda: not processes_in(folder)) and not [*folder.iterdir()]


@pytest.fixture
def ssh(tmp_path):
    """The start of a command that logs in to a server of this test's own."""
    server = shutil.which("sshd") or "/usr/sbin/sshd"
    if not (os.path.exists(server) and shutil.which("ssh")):
        pytest.skip("needs OpenSSH's server and client")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for key in ("host", "client"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "banner").write_text("Authorized use only.\n")
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "PidFile": tmp_path / "pid",
        "AuthorizedKeysFile": tmp_path / "client.pub",
        "Banner": tmp_path / "banner",
        "StrictModes": "no",
        "AuthenticationMethods": "publickey",
    }
    arguments = [f"-o{key}={value}" for key, value in settings.items()]
    with subprocess.Popen([server, "-D", "-f", os.devnull, "-h", tmp_path / "host", *arguments]) as process:
        try:
            assert wait_until((tmp_path / "pid").exists)
            checks = f"-o IdentitiesOnly=yes -o BatchMode=yes -o UserKnownHostsFile={tmp_path}/known"
            yield f"ssh -F /dev/null -p {port} -i {tmp_path}/client {checks} 127.0.0.1"
        finally:
            process.terminate()


def test_the_board_behind_ssh_shows_arm_nns_neon_fault(shared, devices, ssh, cli, tmp_path):
    case = shared / "cases/causes/armnn-neon-tiny-multiplier"
    arguments = [case / "model.tflite", "-i", case / "inputs.npz", "-b", "armnn", "--backend-option", "compute=CpuAcc"]
    remote = f"{ssh} {devices}/board/python-armnn"
    result = cli("reduce", *arguments, "--remote", remote, "-o", "report", "--json", "-", status=0).json()
    check, (made,) = result["check"], result["reproducers"]
    assert [finding["tensors"] for finding in check["findings"]] == [["y2"]]
    assert (check["device"]["cpu"], {layer["ran_on"] for layer in check["layers"]}) == ("aarch64", {"CpuAcc"})
    script = (tmp_path / made["folder"] / "repro.py").read_text()
    assert "aarch64" in script and "127.0.0.1" not in script


def test_a_terminal_is_named(ssh):
    with pytest.raises(lt.LinkError, match="Leave out its -t"):
        lt.check(chain("ABS"), remote=f"{ssh.replace('ssh', 'ssh -tt', 1)} {PYTHON}", timeout=5)


def test_a_banner_changes_nothing(far):
    remote = far("echo 'Welcome!'; printf 'layertap is here\\nno end of line \\377'; echo 'Last login' >&2")
    here, there = (lt.check(float_cnn(), "litert", **where) for where in ({}, {"remote": remote}))
    assert there.verdict == "ok" and there.layers == here.layers and there.device.remote == remote


def test_the_model_is_sent_once(shared, far, tmp_path):
    path, feeds = corpus(shared, "mobilenet_v2_224_int8")
    assert lt.check(path, inputs=feeds, remote=far(pipe=f"tee -a {tmp_path}/sent |")).verdict == "ok"
    inputs = 2 * sum(values.nbytes for values in np.load(feeds).values())
    assert 0.5 < ((tmp_path / "sent").stat().st_size - inputs) / path.stat().st_size < 1.15


def test_weights_that_have_moved_are_not_sent_again():
    weights, store, held = np.random.default_rng(0).bytes(2**20), Store(), b""
    sizes = []
    for content in (b"a" + weights, b"longer" + weights[: 2**19] + b"gap" + weights[2**19 :], b"", bytes(9999)):
        places, size, new = store.pack({"model": content})
        held = held[:size] + new
        assert b"".join(held[start:end] for start, end in places["model"]) == content
        sizes.append(len(new))
    assert sizes[0] > 2**20 > 30 * sizes[1]


def test_onnx_weights_in_another_file_travel_too(far, tmp_path):
    path = save(tmp_path / "m.onnx", "(float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=floats(64, 64))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    assert lt.check(path, remote=far()).verdict == "ok"


@pytest.mark.parametrize("command", ["run", "info", "quant", "reduce"])
def test_every_command_runs_there(cli, far, tmp_path, command):
    stored = Path(__file__).parents[1] / "stored/1/m.tflite"
    more = ["-o", "report"] if command == "reduce" else []
    done = cli(command, stored, "-b", "litert-ref", *more, "--remote", far(f"touch {tmp_path}/was-there"))
    assert done.returncode in (0, 1, 3) and not done.stderr.startswith("Error")
    assert (tmp_path / "was-there").exists(), done.stderr


def test_a_missing_runtime_is_named(cli, far, tmp_path):
    lt.save(chain("ABS"), tmp_path / "m.tflite")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    assert "install ai-edge-litert there" in cli("check", "m.tflite", "--remote", "bare/bin/python", status=2).stderr
    assert "not installed" in cli("backends", "--remote", "bare/bin/python", status=0).stdout


@pytest.mark.parametrize(
    ("remote", "says"),
    [
        ("echo 'Permission denied' >&2; exit 255; :", "Permission denied"),
        ("no-such-python", "not found"),
        (f"{PYTHON} < /dev/null", "docker exec -i"),
        ("sleep 60; :", "silent for 2 s"),
    ],
)
def test_a_link_that_never_comes_up_is_bad_usage(cli, tmp_path, remote, says):
    lt.save(chain("ABS"), tmp_path / "m.tflite")
    assert says in cli("check", "m.tflite", "--remote", remote, "--timeout", 2, status=2).stderr


@pytest.mark.parametrize("command", [["check"], ["reduce", "-o", "report"]])
def test_a_dropped_link_is_no_finding(cli, far, tmp_path, command):
    lt.save(chain("ABS", "NEG", shape=(512, 512)), tmp_path / "m.tflite")
    remote = far(pipe="dd bs=1 count=400000 status=none |")
    done = cli(*command, "m.tflite", "--remote", remote, status=3)
    assert "was lost" in done.stderr and not done.stdout and not (tmp_path / "report").exists()


def test_a_hang_there_is_the_runtimes(cli, far, endless):
    assert "litert hung" in cli(*endless, "--remote", far(), "--timeout", 3, status=3).stdout


def test_a_crash_there_is_the_runtimes(cli, far, with_delegate, tmp_path):
    arguments = [each.replace("./", f"{tmp_path}/") for each in with_delegate]
    done = cli(*arguments, "--backend-option", "mode=abort", "--remote", far(), "--json", "-", status=3)
    assert done.json()["failure"]["kind"] == "crashed" and "firmware too old" in done.json()["failure"]["reason"]


def test_ctrl_c_stops_the_far_end(far, endless, tmp_path):
    command = [sys.executable, "-m", "layertap", *endless, "--remote", far("exec setsid -w \\")]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=interruptible) as parent:
        assert b"Running" in parent.stderr.readline()
        os.kill(parent.pid, signal.SIGINT)
        assert b"Traceback" not in parent.stderr.read()
    assert parent.returncode == 130
