"""`diff` of a pair, beside a `check` of each of its two models."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import LAYERTAP, VERDICTS, alternate, heading, row

import layertap as lt
from layertap.graph import Constant

_MOST_ROUNDS, _HEALTHY, _FAULTY = 3, 1.5, 4


def _with_a_fault(source: Path, target: Path, share: float) -> Path:
    """The weights of the product at that share of the model are reversed along their last axis."""
    graph = lt.load(source)
    products = [each for each in graph.operations if each.operator in ("MatMul", "CONV_2D")]
    products = [each for each in products if each.operands[1].constant]
    layer = products[int(share * len(products))]
    weights = layer.operands[1]
    layer.inputs[1] = replace(weights, constant=Constant(np.flip(np.asarray(weights.data), -1).copy()), source=None)
    lt.save(graph, target)
    return target


def _measure(name: str, pair: tuple[Path, Path], inputs: list[object], target: float, rounds: int) -> None:
    commands = [[*LAYERTAP, "diff", *pair, *inputs], *([*LAYERTAP, "check", model, *inputs] for model in pair)]
    alternate(commands[:1], 1, [0 if target == _HEALTHY else 1])
    ours, *checks = alternate(commands, min(rounds, _MOST_ROUNDS), VERDICTS)
    row(name, [ours, sum(checks)], target)


def run(shared: Path, folder: Path | None, rounds: int) -> None:
    heading("diff / a check of each", "diff", "checks")
    source, converted = shared / "pairs/mnv2_float.onnx", shared / "pairs/mnv2_float.tflite"
    with tempfile.TemporaryDirectory() as scratch:
        _measure("MobileNetV2, ONNX to TFLite", (source, converted), [], _HEALTHY, rounds)
        wrong = _with_a_fault(converted, Path(scratch, "wrong.tflite"), 0.5)
        _measure("  with a fault in the middle", (source, wrong), [], _FAULTY, rounds)
        if folder is None:
            print("MiniLM: left out, as it needs --modern FOLDER")
            return
        source, inputs = folder / "minilm.onnx", ["-i", folder / "sentence.npz"]
        _measure("MiniLM, fused", (source, folder / "minilm_fused.onnx"), inputs, _HEALTHY, rounds)
        _measure("MiniLM, fused and in float16", (source, folder / "minilm_fp16.onnx"), inputs, _HEALTHY, rounds)
        for share in (0.1, 0.9):
            wrong = _with_a_fault(source, Path(scratch, f"wrong{share}.onnx"), share)
            name = f"MiniLM, {len(lt.load(wrong).operations)} layers, a fault at {share:.0%}"
            _measure(name, (source, wrong), inputs, _FAULTY, rounds)
