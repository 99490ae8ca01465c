"""The faults that were known before `sweep`, and how many of them it finds.

    tests/listed_faults.py FOLDER SECONDS SEEDS [RUNTIME...]

SEEDS is as in 0,1,2. Each result goes into FOLDER, and one that is there already is used as it is. The emulated
devices need the variables that the `devices` fixture sets.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

import layertap as lt
from layertap.report.exports.json import as_json

BOARD = Path(__file__).resolve().parents[1] / ".devices/board/python-armnn"
#: By the name that they go by here: the backend, and the keywords of `sweep`.
RUNTIMES = {
    **{name: (name, {}) for name in ("litert-ref", "litert", "xnnpack", "tflm", "armnn", "onert")},
    **{name: (name, {}) for name in ("onnxruntime", "litert-gpu", "opencv")},
    "openvino": ("openvino", {"backend_options": {"precision": "f32"}}),
    "xnnpack-f16": ("xnnpack", {"backend_options": {"precision": "f16"}}),
    "webgpu": ("onnxruntime", {"backend_options": {"providers": "WebGPU"}}),
    "qnn": ("onnxruntime", {"backend_options": {"providers": "QNN"}}),
    "armnn-neon": ("armnn", {"backend_options": {"compute": "CpuAcc"}, "python": str(BOARD)}),
}


@dataclass(frozen=True)
class Listed:
    name: str
    runtime: str
    #: A finding has one of these, and this type, and its condition, cause and smallest probe hold these words.
    operators: str
    type: str = ""
    words: str = ""

    def is_in(self, result):
        return any(
            set(self.operators.split()) & {name.rpartition(".")[2] for name in each.operators}
            and (not self.type or self.type in each.types)
            and re.search(self.words, f"{each.kind} {each.condition} {each.cause} {each.smallest}")
            for each in (*result.findings, *result.crashes)
        )


LSTMS = "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM"
LISTED = [
    Listed("demo", "litert-ref", "RESIZE_BILINEAR", "int8"),
    Listed("int16-bilinear", "litert-ref", "RESIZE_BILINEAR", "int16"),
    Listed("fused-tanh", "litert-ref", "ADD CONV_2D", words="TANH"),
    Listed("lrn-window", "litert-ref", "LOCAL_RESPONSE_NORMALIZATION"),
    Listed("sqrt-truncates", "litert-ref", "SQRT", "int8", "rounding"),
    Listed("matrix-diag-zero-point", "litert-ref", "MATRIX_DIAG", "int8"),
    Listed("quantized-product", "xnnpack", "REDUCE_PROD", "int8"),
    Listed("strided-slice-offset", "litert-ref", "STRIDED_SLICE", words="offset"),
    Listed("hybrid-matmul-batches", "litert-ref", "BATCH_MATMUL", "hybrid"),
    Listed("merged-lstm-state", "litert-ref", "BIDIRECTIONAL_SEQUENCE_LSTM", words="merge_outputs"),
    Listed("stacked-rnn-input", "litert-ref", "BIDIRECTIONAL_SEQUENCE_RNN", "float32"),
    Listed("hybrid-bidirectional-rnn", "litert-ref", "BIDIRECTIONAL_SEQUENCE_RNN", "hybrid", "int8 \\["),
    Listed("integer-lstm-peephole", "litert-ref", LSTMS, "int8"),
    Listed("tflm-space-to-batch", "tflm", "SPACE_TO_BATCH_ND", "int8"),
    Listed("tflm-int32-add", "tflm", "ADD", "int32", "RELU"),
    Listed("tflm-detection-count", "tflm", "CUSTOM:TFLite_Detection_PostProcess"),
    Listed("tflm-embedding-scales", "tflm", "EMBEDDING_LOOKUP", "hybrid"),
    Listed("tflm-hybrid-lstm", "tflm", LSTMS, "hybrid"),
    Listed("tflm-lstm-activation", "tflm", LSTMS, "float32", "RELU6"),
    Listed("armnn-int8-pad-zero-point", "armnn", "PAD", "int8", "kernel"),
    Listed("armnn-grouped-conv", "armnn", "CONV_2D", words="group"),
    Listed("ort-maxpool-dilated-same", "onnxruntime", "MaxPool", words="dilation"),
    Listed("ort-transpose-matvec-fusion", "onnxruntime", "MatMul", words="fusion.*Transpose"),
    Listed("ort-double-qdq-pairs", "onnxruntime", "DequantizeLinear", words="fusion"),
    Listed("packed_zero_points", "onnxruntime", "MatMulNBits"),
    Listed("lone_causal_query", "onnxruntime", "Attention", words="is_causal"),
    Listed("openvino-resize-antialias", "openvino", "Resize", words="antialias"),
    Listed("openvino-transpose-conv-activation", "openvino", "TRANSPOSE_CONV", words="fused"),
    Listed("litert-gpu-int8-1x1-stride", "litert-gpu", "CONV_2D", "int8", "1x1|, 1, 1, .*stride"),
    Listed("compiled_model_really_leaves", "xnnpack-f16", "RESHAPE", words="unwritten|not constant"),
    Listed("armnn-neon-tiny-multiplier", "armnn-neon", "CONV_2D DEPTHWISE_CONV_2D", "int8", "multiplier|rescaling"),
    Listed("129_channels", "webgpu", "Conv", words=r"Conv\(float\d+ \[\d+, (9|15|33|63|129|255), "),
    Listed("qnn-resize-nearest-ties", "qnn", "Resize", words="nearest"),
    Listed("opencv-same-lower", "opencv", "Conv", words="SAME_LOWER|other side"),
]


def main(folder, seconds, seeds, *runtimes):
    Path(folder).mkdir(exist_ok=True)
    for runtime in runtimes or RUNTIMES:
        backend, keywords = RUNTIMES[runtime]
        own = [fault for fault in LISTED if fault.runtime == runtime]
        for seed in seeds.split(","):
            if not (path := Path(folder, f"{runtime}-{seconds}-{seed}.json")).exists():
                # The first seed's findings are also confirmed by their scripts.
                output = path.with_suffix("") if seed == "0" else None
                result = lt.sweep(backend, seconds=float(seconds), seed=int(seed), output=output, **keywords)
                path.write_text(as_json("sweep", result))
            result = lt.load_result(path)
            missed = [fault.name for fault in own if not fault.is_in(result)]
            effort = f"{result.tried} probes, {result.seconds:.0f} s, {len(result.findings)} findings"
            print(f"{runtime}, seed {seed}: {len(own) - len(missed)} of {len(own)} ({effort})", *missed, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
