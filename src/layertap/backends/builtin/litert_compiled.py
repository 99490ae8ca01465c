"""LiteRT's `CompiledModel`: its GPU and NPU accelerators, XNNPACK in float16, and arrays used in place."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import importlib
import math
import re
import typing
from typing import Any, Iterator

from layertap.backends.plugin import Adapter, BadOption, Entry
from layertap.backends.worker.adapter import Refusal
from layertap.backends.worker.entry import Alternative, Internals
from layertap.backends.worker.native_log import listening

_ACCELERATORS = {"litert-gpu": "GPU", "litert-npu": "NPU"}
_KERNELS = {"xnnpack": 0, "litert-ref": 1, "litert": 2}
#: XNNPACK's flags for signed and unsigned 8-bit kernels, which are its default, and for forcing float16.
_XNNPACK_FLOAT16 = 1 | 2 | 4
_NPU_GROUPS = {"qualcomm": "QualcommOptions", "intel_openvino": "IntelOpenVinoOptions"}
_NPU_FOLDERS = ("compiler_plugin_path", "dispatch_library_path", "compiler_cache_dir")

_ADAPTER = re.compile(r"Selected adapter: (.*), arch=.*?, vendor=(.*?), backend=(\w+)")
_GPU_SHARE = re.compile(r"(\d+|No) operations will run on the GPU, and (?:the remaining|all) (\d+)")
_NPU_SHARE = re.compile(r"Partitioned subgraph<0>, selected (\d+) ops")
_REFUSED_OPERATOR = re.compile(r"[A-Z][A-Z0-9_]+( [\w.]+)?: ")
_SEVERITY = re.compile(r"(ERROR|WARNING): (\[[^\]]*\] ?)?|[EW]\d{4} [^\]]*\] |└ ")
_ALWAYS_SAID = re.compile("NPU accelerator could|before InitGoogle|buffer requirements|Shape mismatch|Following operat")
#: The driver says these, and LiteRT goes on with buffers that nothing wrote.
_DRIVER_ERROR = re.compile(r"\b(Validation|Internal|Out of memory) error: |Device lost|device was lost")
_MOST_LINES = 6
#: The type of a buffer in the CPU's memory.
_HOST = 1
_UNWRITTEN = 0xA5

_REPRODUCER = """\
from ai_edge_litert.compiled_model import CompiledModel, Environment
from ai_edge_litert.options import HardwareAccelerator, Options


def run(path, inputs):
    options = Options({accelerators}){settings}
    model = CompiledModel.from_file(path, environment=Environment.create({folders}), options=options)
    sources, targets = model.create_input_buffers(0), model.create_output_buffers(0)
    for buffer, values in zip(sources, inputs):
        buffer.write(values.ravel().view("i1"))
    model.run_by_index(0, sources, targets)
    outputs = []
    for buffer in targets:
        details = buffer.get_tensor_details()
        size = int(np.prod(details["shape"])) * np.dtype(details["dtype"]).itemsize
        outputs.append(buffer.read(size, "i1").view(details["dtype"]).reshape(details["shape"]))
    return outputs
"""


class Settings(Adapter):
    """The backend options as LiteRT wants them, for the adapter and for the reproducer alike."""

    def read_options(self) -> None:
        backend = self.facts["backend"]
        self.accelerator = _ACCELERATORS.get(backend)
        #: By group and field of LiteRT's `Options`.
        self.settings: dict[tuple[str, str], Any] = {("cpu", "num_threads"): self.whole_number("num_threads", 1)}
        self.folders: dict[str, str] = {}
        self.is_half = False
        if backend == "litert-gpu":
            self.is_half = self.one_of("precision", ("f16", "f32"), "f16") == "f16"
            self.settings["gpu", "enforce_f32"] = not self.is_half
            self.refuse_other_options(f"precision, num_threads, {self._take_group('gpu', 'GpuOptions', '')}")
        elif backend == "litert-npu":
            self.folders = {key: self.options.pop(key) for key in _NPU_FOLDERS if key in self.options}
            known = [self._take_group(group, kind, f"{group}.") for group, kind in _NPU_GROUPS.items()]
            self.refuse_other_options(", ".join(["num_threads", *_NPU_FOLDERS, *known]))
        else:
            self.settings["cpu", "kernel_mode"] = _KERNELS[backend]
            self.is_half = backend == "xnnpack" and self.one_of("precision", ("f16", "f32"), "f32") == "f16"
            if self.is_half:
                self.settings["cpu", "xnnpack_flags"] = _XNNPACK_FLOAT16
            self.refuse_other_options("num_threads and precision, but no delegate in float16 or in place")

    def _take_group(self, group: str, kind: str, prefix: str) -> str:
        """Take out the options that are fields of one of LiteRT's classes. Returns the names that there are."""
        described = getattr(importlib.import_module("ai_edge_litert.options"), kind)
        types = typing.get_type_hints(described)
        names = [field.name for field in dataclasses.fields(described) if field.name != "enforce_f32"]
        for name in names:
            if prefix + name in self.options:
                self.settings[group, name] = _parsed(prefix + name, self.options.pop(prefix + name), types[name])
        return ", ".join(prefix + name for name in names)


def _parsed(option: str, text: str, kind: Any) -> Any:
    if typing.get_origin(kind) is typing.Union:
        kind = typing.get_args(kind)[0]
    choices: dict[str, Any] = {}
    if kind is bool:
        choices = {"true": True, "false": False, "1": True, "0": False}
    elif isinstance(kind, enum.EnumMeta):
        choices = {name.lower(): int(member) for name, member in kind.__members__.items()}  # type: ignore[var-annotated]
    try:
        if choices:
            return choices[text.lower()]
        if typing.get_origin(kind) is dict:
            return dict(item.split("=", 1) for item in text.split(","))
        return [int(item) for item in text.split(",")] if typing.get_origin(kind) else kind(text)
    except (KeyError, ValueError):
        forms = f"one of {', '.join(choices)}" if choices else "a number, numbers or KEY=VALUE pairs, as LiteRT has it"
        raise BadOption(f"The backend option {option} must be {forms}, not {text!r}.") from None


@functools.lru_cache(None)
def _environment(**folders: str) -> Any:
    """It holds the GPU, which is slow to open."""
    from ai_edge_litert.environment import Environment

    return Environment.create(**folders)


class Compiled(Settings):
    alignment = 64
    #: The GPU's name and driver. LiteRT prints them only as it opens it.
    gpu: tuple[str | None, str | None] = (None, None)

    @staticmethod
    def version() -> str:
        import ai_edge_litert.compiled_model

        return str(getattr(ai_edge_litert, "__version__", "unknown"))

    def load(self) -> None:
        self.read_options()
        self.in_place = self.accelerator is None
        self.taken, self.reason = self.facts["operations"], None
        # Alone, an accelerator loads a model only if it takes every layer.
        self.accelerators = [self.accelerator or "CPU"]
        try:
            self.reset()
        except Refusal as refusal:
            if self.accelerator is None or "not accelerated" not in str(refusal):
                raise
            self.accelerators.append("CPU")
            self.reset()
            self.taken, self.reason = self._count_taken(), "\n".join(self._complaints()) or None
            self.left = {line.split(":")[0].split()[0] for line in self.log if _REFUSED_OPERATOR.match(line)}
        if self.in_place and self.facts["in_place"]:
            self.in_place = self._writes_every_output()

    def _count_taken(self) -> int:
        """The GPU prints a line for each subgraph that it doesn't take whole, and doesn't say for which."""
        count, log = self.facts["operations"], "\n".join(self.log)
        shares = [(0 if own == "No" else int(own), int(rest)) for own, rest in _GPU_SHARE.findall(log)]
        if shares and "API from graph" in log:
            return next((own for own, rest in shares if own + rest == count), count)
        return int(next(iter(_NPU_SHARE.findall(log)), 0))

    def _writes_every_output(self) -> bool:
        """It leaves alone the buffer of an output whose shape is computed, which a run in place would hide."""
        import numpy

        for buffer in self.targets:
            values = _read(buffer)
            if values is None:
                return False
            _written(buffer, numpy.full(values.nbytes, _UNWRITTEN, "u1"))
        results = self.run([numpy.zeros(tensor["shape"], tensor["dtype"]) for tensor in self.facts["inputs"]])
        self.reset()
        return not any(each.size and (each.ravel().view("u1") == _UNWRITTEN).all() for each in results)

    def reset(self) -> None:
        from ai_edge_litert.compiled_model import CompiledModel
        from ai_edge_litert.options import HardwareAccelerator, Options

        options = Options(HardwareAccelerator(sum(HardwareAccelerator[name] for name in self.accelerators)))
        for (group, name), value in self.settings.items():
            setattr(getattr(options, f"{group}_options"), name, value)
        read = CompiledModel.from_file if isinstance(self.model, str) else CompiledModel.from_buffer
        self.compiled: Any = None
        with self._heeding_the_log():
            self.compiled = read(self.model, environment=_environment(**self.folders), options=options)
            self._find_signature()
            self._resize([tensor["shape"] for tensor in self.facts["inputs"]])

    @contextlib.contextmanager
    def _heeding_the_log(self) -> Iterator[None]:
        """LiteRT's exceptions hold little but places in its source, and a driver's errors raise none."""
        try:
            with listening(self.facts["isolated"]) as self.log:
                yield
        except RuntimeError as error:
            self._refuse_driver_errors()
            said = [line for line in map(_without_severity, str(error).splitlines()) if line]
            raise Refusal("\n".join(dict.fromkeys([*self._complaints(), *said])) or str(error)) from None
        finally:
            for found in filter(None, map(_ADAPTER.search, self.log)):
                Compiled.gpu = found[1], f"{found[2]}, {found[3]}"
        self._refuse_driver_errors()

    def _refuse_driver_errors(self) -> None:
        errors = [_without_severity(line)[:300] for line in self.log if _DRIVER_ERROR.search(line)]
        if errors:
            raise Refusal("\n".join(["its GPU driver failed, so its results mean nothing:", *errors[:2]]))

    def _complaints(self) -> list[str]:
        """The log's warnings and errors, and one line for each operator that the accelerator left."""
        found: dict[str, str] = {}
        for line in self.log:
            text = _without_severity(line)
            if not text or _ALWAYS_SAID.search(line) or line.startswith(("INFO", "VERBOSE", "Failed")):
                continue
            # It tries an NPU's plug-in whichever accelerator is asked for.
            if self.accelerator != "NPU" and ("plugin" in line.lower() or "/vendors/" in line):
                continue
            if _SEVERITY.match(line):
                found.setdefault(text, text)
            elif _REFUSED_OPERATOR.match(line):
                found.setdefault(line.split(":")[0], line)
        return [text[:300] for text in found.values()][:_MOST_LINES]

    def _find_signature(self) -> None:
        """That of the first subgraph, which a file needn't list first."""
        wanted = [[tensor["name"] for tensor in self.facts[side]] for side in ("inputs", "outputs")]
        numbers = range(self.compiled.get_num_signatures())
        self.signature = next((n for n in numbers if [self._names(n, "input"), self._names(n, "output")] == wanted), 0)

    def _details(self, number: int, side: str) -> list[dict[str, Any]]:
        signature = self.compiled.get_signature_by_index(number)
        by_alias = getattr(self.compiled, f"get_{side}_tensor_details")(signature["key"])
        return [by_alias[alias] for alias in signature[f"{side}s"]]

    def _names(self, number: int, side: str) -> list[str]:
        return [detail["name"] for detail in self._details(number, side)]

    def _resize(self, shapes: list[Any]) -> None:
        for position, (detail, shape) in enumerate(zip(self._details(self.signature, "input"), shapes)):
            if list(detail["shape"]) != list(shape):
                self.compiled.resize_input_tensor(position, shape, self.signature, strict=False)
        self.shapes = [list(shape) for shape in shapes]
        self.sources = self.compiled.create_input_buffers(self.signature)
        self.targets = self.compiled.create_output_buffers(self.signature)

    def run(self, inputs: list[Any]) -> list[Any]:
        return self.run_into(inputs, [None] * len(self.targets))

    def run_into(self, inputs: list[Any], targets: list[Any]) -> list[Any]:
        with self._heeding_the_log():
            if self.shapes != [list(values.shape) for values in inputs]:
                self._resize([values.shape for values in inputs])
            # Its Python interface makes a caller's array a flat buffer, which only a flat input accepts.
            sources = [
                self._over(values if values.ndim == 1 else None) or _written(own, values)
                for own, values in zip(self.sources, inputs)
            ]
            lent = [self._over(target) for target in targets]
            self.compiled.run_by_index(self.signature, sources, [a or b for a, b in zip(lent, self.targets)])
            return [target if used else _read(own) for target, used, own in zip(targets, lent, self.targets)]

    def _over(self, values: Any) -> Any:
        """A buffer that is the array's own memory, or None. Given a misaligned array, LiteRT would use a copy."""
        from ai_edge_litert.tensor_buffer import TensorBuffer

        if not self.facts["in_place"] or values is None or values.ctypes.data % self.alignment or not values.size:
            return None
        return TensorBuffer.create_from_host_memory(values)

    def placement(self) -> dict[str, Any] | None:
        if self.accelerator is None:
            return None
        device, driver = self.gpu if self.accelerator == "GPU" else (None, None)
        return {
            "first": self.accelerator,
            "was_asked": True,
            "taken": self.taken,
            "ran_on": self._ran_on(self.accelerator),
            "reason": self.reason,
            "device": device,
            "driver": driver,
        }

    def _ran_on(self, accelerator: str) -> list[str]:
        """Of a model that it shares out, LiteRT tells only how many layers each side has.

        But its log names the operators that it left, and it wants the accelerator's own memory for most float outputs
        from there. Either tells which, if it accounts for all.
        """
        layers = self.facts["layers"]
        if self.taken in (0, len(layers)):
            return [accelerator if self.taken else "CPU"] * len(layers)
        with listening(self.facts["isolated"]):
            on_device = {
                tensor["name"]
                for position, tensor in enumerate(self.facts["outputs"])
                if _HOST
                not in self.compiled.get_output_buffer_requirements(position, self.signature)["supported_types"]
            }
        by_memory = ["CPU" if on_device.isdisjoint(layer["outputs"]) else accelerator for layer in layers]
        by_operator = ["CPU" if layer["operator"] in self.left else accelerator for layer in layers]
        return next((found for found in (by_memory, by_operator) if found.count(accelerator) == self.taken), [])

    def precision(self) -> str | None:
        return "float16" if self.is_half else None


def _without_severity(line: str) -> str:
    while found := _SEVERITY.match(line):
        line = line[found.end() :]
    return line.strip()


def _written(buffer: Any, values: Any) -> Any:
    """A buffer takes few types, but any as its bytes."""
    buffer.write(values.ravel().view("i1"))
    return buffer


def _read(buffer: Any) -> Any:
    """None for a type that LiteRT has no name for."""
    import numpy

    details = buffer.get_tensor_details()
    if details["dtype"] == "unknown":
        return None
    dtype = numpy.dtype(details["dtype"])
    return buffer.read(math.prod(details["shape"]) * dtype.itemsize, "i1").view(dtype).reshape(details["shape"])


def reproducer(name: str, options: dict[str, str]) -> str:
    chosen = Compiled("", options, {"backend": name})
    chosen.read_options()
    accelerators = dict.fromkeys([chosen.accelerator or "CPU", "CPU"])
    return _REPRODUCER.format(
        accelerators=" | ".join(f"HardwareAccelerator.{each}" for each in accelerators),
        settings="".join(
            f"\n    options.{group}_options.{field} = {value!r}" for (group, field), value in chosen.settings.items()
        ),
        folders=", ".join(f"{key}={value!r}" for key, value in chosen.folders.items()),
    )


def _always(options: dict[str, str]) -> bool:
    return True


def _alternatives(name: str, options: dict[str, str]) -> list[Alternative]:
    in_float32 = Alternative((("precision", "f32"),), code="GpuOptions(enforce_f32=True)")
    on_the_cpu = Alternative(backend="xnnpack", code="CompiledModel.from_file(path, HardwareAccelerator.CPU)")
    return [in_float32] * (name == "litert-gpu" and options.get("precision") != "f32") + [on_the_cpu]


def _entry(name: str, summary: str, rank: int) -> Entry:
    return Entry(
        name=name,
        summary=summary,
        adapter=Compiled,
        reproducer=functools.partial(reproducer, name),
        package="ai-edge-litert",
        install="pip install ai-edge-litert",
        # An accelerator compiles a model for the shapes that its file declares.
        resizes=False,
        internals=Internals(
            rank=rank, only_by_name=True, tells_by_name=_always, alternatives=functools.partial(_alternatives, name)
        ),
    )


GPU = _entry("litert-gpu", "LiteRT's GPU accelerator", rank=33)
NPU = _entry("litert-npu", "LiteRT's NPU accelerator", rank=36)
