"""Check every corpus model on each accelerator and on a board: the table in docs/accelerators.md.

    python benchmarks/devices.py CORPUS OUT [--board COMMAND] [--only gpu-f16,qnn] [--models resnet8_int8] [--reduce]

Each result stays in OUT as JSON, and is not made again. With --reduce, each finding gets its folder there.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

#: What a provider leaves goes to the CPU, whose integer kernels saturate without this where it lacks VNNI.
EXACT = "--backend-option session.x64quantprecision=1"
#: For each column, the options for a TFLite model and for an ONNX one.
TARGETS = {
    "gpu-f32": ("-b litert-gpu --backend-option precision=f32", None),
    "gpu-f16": ("-b litert-gpu --backend-option precision=f16", None),
    "xnnpack-f16": ("-b xnnpack --backend-option precision=f16", None),
    "webgpu": (None, f"{EXACT} --backend-option providers=WebGPU"),
    "qnn": (None, f"{EXACT} --backend-option providers=QNN"),
    "qnn-f16": (None, f"{EXACT} --backend-option providers=QNN --backend-option soc_model=57"),
    "board": ("-b xnnpack", "-b onnxruntime"),
}


def result_of(command: str, arguments: list[str], path: Path) -> dict:
    if not path.exists():
        subprocess.run([sys.executable, "-m", "layertap", command, *arguments, "--json", path, "-q"], check=False)
    return json.loads(path.read_text())


def cell(result: dict) -> str:
    device = result["device"]
    if result["findings"]:
        return f"**{len(result['findings'])} wrong**"
    if result["failure"]:
        return result["failure"]["kind"]
    if device["was_asked"] and 0 in (device["taken"], device["taken_untouched"]):
        return "took none"
    return result["verdict"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--board", help="the command for --remote")
    parser.add_argument("--only", default=",".join(TARGETS))
    parser.add_argument("--models", default="")
    parser.add_argument("--reduce", action="store_true")
    given = parser.parse_args()
    given.out.mkdir(exist_ok=True)
    targets = [name for name in given.only.split(",") if given.board or name != "board"]
    print("| Model |", " | ".join(targets), "|")
    for model in sorted(path for kind in ("tflite", "circle", "onnx") for path in given.corpus.glob(f"{kind}/*")):
        if given.models and model.stem not in given.models.split(","):
            continue
        cells = []
        for target in targets:
            options = TARGETS[target][model.suffix == ".onnx"]
            if options is None:
                cells.append("")
                continue
            arguments = [str(model), "-i", str(given.corpus / f"feeds/{model.stem}.npz"), *options.split()]
            arguments += ["--timeout", "600", *(["--remote", given.board] if target == "board" else [])]
            stem = given.out / f"{model.stem}.{target}"
            result = result_of("check", arguments, Path(f"{stem}.json"))
            cells.append(cell(result))
            if given.reduce and result["findings"]:
                reduced = result_of("reduce", [*arguments, "-o", str(stem)], Path(f"{stem}.reduce.json"))
                cells[-1] += f", {sum(bool(each['folder']) for each in reduced['reproducers'])} confirmed"
        if any(cells):
            print(f"| `{model.stem}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
