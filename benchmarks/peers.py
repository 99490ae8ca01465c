"""layertap beside the scripts that users run today, as whole processes."""

import shutil
import sys
from collections.abc import Collection
from pathlib import Path

import numpy as np
from timing import LAYERTAP, alternate, heading, megabytes, row

#: These take seconds a round, and the noise of start-up doesn't matter to them.
SLOW = {"onnx": 3, "reduce": 1, "records": 1, "log": 1}


def _with_fault(source: Path, folder: Path) -> tuple[Path, Path]:
    """MobileNetV2 with a pool that ONNX Runtime gets wrong, and the same with its padding spelled out."""
    import onnx

    paths = folder / "good.onnx", folder / "bad.onnx"
    for path, padding in zip(paths, ({"pads": [2] * 4}, {"auto_pad": "SAME_UPPER"}), strict=True):
        model = onnx.load(source)
        at, node = next((i, each) for i, each in enumerate(model.graph.node) if each.op_type == "GlobalAveragePool")
        pool = onnx.helper.make_node(
            "MaxPool", [node.input[0]], ["pooled"], "pool", kernel_shape=[3, 3], dilations=[2, 2], **padding
        )
        node.input[0] = "pooled"
        model.graph.node.insert(at, pool)
        onnx.save(model, path)
    return paths


def jobs(shared: Path, scratch: Path) -> list[tuple]:
    """Each is a name, layertap's arguments, the peer's name and arguments, and the ratio to stay under."""
    model, onnx_model = shared / "corpus/tflite/mobilenet_v2_224_int8.tflite", shared / "pairs/mnv2_float.onnx"
    # The baselines take real values and quantize them themselves.
    pixels = np.load(shared / "corpus/feeds/mobilenet_v2_224_int8.npz")["input"]
    np.save(sample := scratch / "x.npy", (pixels - np.float32(127)) / 127.5)
    np.save(pixel_file := scratch / "pixels.npy", pixels)
    np.save(planar := scratch / "nchw.npy", np.ascontiguousarray(np.load(sample).transpose(0, 3, 1, 2)))
    good, bad = _with_fault(onnx_model, scratch)
    log = scratch / "armnn.log"
    armnn = ["/usr/bin/python3", Path(__file__).with_name("armnn_debug.py"), model, pixel_file]
    return [
        ("help", ["--help"], "import click", [sys.executable, "-c", "import click"], 3),
        ("check", ["check", model, "-i", sample], "hand_compare.py", [model, model, sample, 1], 1.5),
        (
            "dump",
            ["run", model, "-i", sample, "--all-layers", "-d", scratch / "a.npz"],
            "hand_dump.py",
            [model, sample, 1, scratch / "b.npz"],
            1.3,
        ),
        ("onnx", ["check", onnx_model, "-i", planar], "pg_compare.sh", [onnx_model, onnx_model, planar, 1], 0.2),
        (
            "reduce",
            ["reduce", bad, "-i", planar, "-o", scratch / "reduced"],
            "pg_reduce.sh",
            [good, bad, planar, 1],
            0.1,
        ),
        ("records", ["run", model, "-i", pixel_file, "--debug"], "Arm NN's debug mode", armnn, 1),
        # The peer runs first, and leaves the log that layertap then checks.
        (
            "log",
            ["check", model, "--observed", log],
            "Arm NN writing it",
            ["sh", "-c", 'exec "$@" > "$0"', log, *armnn],
            1,
        ),
    ]


def run(shared: Path, scratch: Path, rounds: int, only: Collection[str]) -> None:
    peers = shared / "baselines"
    heading("Whole processes", "layertap", "peer")
    for name, arguments, label, peer, target in (job for job in jobs(shared, scratch) if not only or job[0] in only):
        if label.endswith(".sh") and not shutil.which("polygraphy", path=Path(sys.executable).parent):
            print(f"{name}: left out, as {label} needs polygraphy==0.53.6 and onnx-graphsurgeon")
            continue
        if label.endswith((".py", ".sh")):
            peer = ["sh" if label.endswith(".sh") else sys.executable, peers / label, *peer]
        ours = [*LAYERTAP, *arguments]
        # These runs also warm the caches.
        memory = [megabytes(peer), megabytes(ours)][::-1]
        row(f"{name} / {label}", alternate([ours, peer], SLOW.get(name, rounds)), target, memory)
