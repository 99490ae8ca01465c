"""For each backend, a few lines that run a model with the runtime alone: `run(path, inputs)`, all by position."""

import os
from collections.abc import Mapping
from typing import Any

_LITERT = """\
from ai_edge_litert.interpreter import Interpreter, OpResolverType{load}


def run(path, inputs):
    model = Interpreter(path, experimental_op_resolver_type=OpResolverType.{resolver}, num_threads={threads}{delegates})
    model.allocate_tensors()
    for detail, values in zip(model.get_input_details(), inputs):
        model.set_tensor(detail["index"], values)
    model.invoke()
    return [model.get_tensor(detail["index"]) for detail in model.get_output_details()]
"""
_RESOLVERS = {"litert-ref": "BUILTIN_REF", "litert": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "xnnpack": "AUTO"}

_TFLM = """\
from tflite_micro import runtime


def run(path, inputs):
    model = runtime.Interpreter.from_file(path, arena_size={arena})
    for position, values in enumerate(inputs):
        model.set_input(values, position)
    model.invoke()
    return [model.get_output(position) for position in range(len(OUTPUTS))]
"""

_ARMNN = """\
import pyarmnn as ann


def run(path, inputs):
    parser = ann.ITfLiteParser()
    network = parser.CreateNetworkFromBinaryFile(path)
    sources = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
    targets = [parser.GetNetworkOutputBindingInfo(0, name) for name in parser.GetSubgraphOutputTensorNames(0)]
    runtime, options = ann.IRuntime(ann.CreationOptions()), ann.OptimizerOptions()
    options.m_ReduceFp32ToFp16 = {fp16}
    backends = [ann.BackendId(name) for name in {compute!r}]
    optimized, _ = ann.Optimize(network, backends, runtime.GetDeviceSpec(), options)
    outputs = ann.make_output_tensors(targets)
    runtime.EnqueueWorkload(runtime.LoadNetwork(optimized)[0], ann.make_input_tensors(sources, inputs), outputs)
    results = zip(ann.workload_tensors_to_ndarray(outputs), targets)
    return [values.reshape(tuple(info.GetShape())).copy() for values, (_, info) in results]
"""

_ONERT = """\
import ctypes
import importlib.util


def run(path, inputs):
    folder = importlib.util.find_spec("onert").submodule_search_locations[0]
    library, handle = ctypes.CDLL(folder + "/native/libonert.so"), ctypes.c_void_p()
    library.nnfw_create_session(ctypes.byref(handle))

    def call(name, *arguments):
        if getattr(library, "nnfw_" + name)(handle, *arguments):
            raise RuntimeError("nnfw_" + name + " failed")

    call("load_model_from_file", path.encode())
    call("set_available_backends", {backends!r})
    call("prepare")
    outputs, info = [], (ctypes.c_int32 * 8)()  # type, rank, dimensions
    for position in range(len(OUTPUTS)):
        call("output_tensorinfo", position, info)
        outputs.append(np.zeros(info[2 : 2 + info[1]], "f4 i4 u1 ? u1 i8 i1 i2".split()[info[0]]))
    for side, arrays in (("input", inputs), ("output", outputs)):
        for position, values in enumerate(arrays):
            call(side + "_tensorinfo", position, info)
            call("set_" + side, position, info[0], ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.nbytes))
    call("run")
    return outputs
"""

_ONNXRUNTIME = """\
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort


def run(path, inputs):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
    options.intra_op_num_threads = {threads}{entries}
    return ort.InferenceSession(path, options, {providers}).run(None, dict(zip(INPUTS, inputs)))
"""

_OPENVINO = """\
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None  # no telemetry
import openvino


def run(path, inputs):
    model = openvino.Core().compile_model(path, {device!r}, {properties!r})
    results = model(dict(zip(INPUTS, inputs)))
    return [results[name] for name in OUTPUTS]
"""


_COMMAND = """\
import glob
import re
import shlex
import subprocess
import tempfile


def run(path, inputs):
    with tempfile.TemporaryDirectory() as given, tempfile.TemporaryDirectory() as results:
        for position, values in enumerate(inputs):
            {save}
        places = dict(model=path, inputs=given, outputs=results)
        line = re.sub(r"{{(model|inputs|outputs)}}", lambda found: shlex.quote(places[found[1]]), {line!r})
        subprocess.run(line, shell=True, check=True, cwd={folder!r})
        files = sorted(glob.glob(results + "/*"), key=lambda name: (len(name), name))
        like = np.load(os.path.join(HERE, "expected.npz"))
        return [
            np.load(file) if file.endswith(".npy") else np.fromfile(file, like[name].dtype).reshape(like[name].shape)
            for file, name in zip(files, like)
        ]
"""


def snippet(backend: str, given: Mapping[str, Any]) -> str:
    """The script has `os`, `sys`, `np`, and the lists of names INPUTS and OUTPUTS."""
    options = {key: str(value) for key, value in given.items()}
    threads = int(options.pop("num_threads", 1))
    if backend in _RESOLVERS:
        library = options.pop("delegate", None)
        delegates = f", experimental_delegates=[load_delegate({_absolute(library)!r}, {options!r})]" if library else ""
        return _LITERT.format(
            load=", load_delegate" * bool(library), resolver=_RESOLVERS[backend], threads=threads, delegates=delegates
        )
    if backend == "command":
        save = (
            'np.save(f"{given}/{position}.npy", values)'
            if options.get("inputs") == "npy"
            else 'values.tofile(f"{given}/{position}.bin")'
        )
        return _COMMAND.format(save=save, line=options["run"], folder=os.getcwd())
    if backend == "tflm":
        return _TFLM.format(arena=int(options.get("arena_size", 2**28)))
    if backend == "armnn":
        return _ARMNN.format(
            fp16=options.get("fp16", "").lower() in ("1", "true"), compute=options.get("compute", "CpuRef").split(",")
        )
    if backend == "onert":
        return _ONERT.format(backends=options.get("backends", "cpu").encode())
    if backend == "onnxruntime":
        level = options.get("level", "all").upper()
        wanted = [
            name.strip().lower().removesuffix("executionprovider")
            for name in options.get("providers", "cpu").split(",")
        ]
        chosen = f"[p for name in {wanted!r} for p in ort.get_available_providers() if p.lower()[:-17] == name]"
        return _ONNXRUNTIME.format(
            level="ORT_DISABLE_ALL" if level == "DISABLE" else f"ORT_ENABLE_{level}",
            threads=threads,
            entries="".join(
                f"\n    options.add_session_config_entry({k!r}, {v!r})" for k, v in options.items() if "." in k
            ),
            providers='["CPUExecutionProvider"]' if wanted == ["cpu"] else chosen,
        )
    properties = {"INFERENCE_PRECISION_HINT" if key == "precision" else key: value for key, value in options.items()}
    return _OPENVINO.format(device=properties.pop("device", "CPU"), properties=properties)


def _absolute(library: str) -> str:
    """A bare name is for the system's loader to find."""
    return os.path.abspath(library) if os.sep in library else library
