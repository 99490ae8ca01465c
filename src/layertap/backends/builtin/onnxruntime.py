"""ONNX Runtime, with its default optimizations unless told otherwise."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import tempfile
from typing import Any

from layertap.backends.builtin import onnxruntime_providers as providers
from layertap.backends.builtin import onnxruntime_workarounds as workarounds
from layertap.backends.builtin.onnxruntime_names import Names
from layertap.backends.plugin import Adapter, BadOption, Entry
from layertap.backends.worker.entry import Internals
from layertap.backends.worker.native_log import listening

_VERBOSE, _INFO, _WARNINGS, _ERRORS_ONLY = 0, 1, 2, 3
_OUR_OPTIONS = ("level", "providers", "num_threads", "arena", "disabled_optimizers")
_COMPLAINT = re.compile(r".*\[[EW]:onnxruntime[^\]]*\] (.*)")
_VERBOSE_REASON = re.compile(r"\s*REASON : (.*)|.*\] (.*kernel not found.*?) node name")
_NO_REASON = re.compile(
    "not assigned to the preferred|Rerunning with verbose|ALLOW_SOFTWARE_ADAPTER|Removing initial|File mapped weights|"
    "EPContext encryption|is deemed faster|not owned by an OrtGraph"
)
# A node's operator is its field 4: this tag, the length, and the name.
_INTEGER_KERNEL = (
    rb"\x22([\x01-\x30])(?=((?:QLinear|QGemm|ConvInteger|MatMulInteger|DynamicQuantizeMatMul|MatMulNBits)\w*))"
)

_REPRODUCER = """\
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort
{helper}

def run(path, inputs):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
    options.intra_op_num_threads = {threads}{entries}
    return ort.InferenceSession(path, options, {providers}).run(None, dict(zip(INPUTS, inputs)))
"""


@functools.lru_cache(None)
def _runtime() -> Any:
    # It reads this as it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class OnnxRuntime(Adapter):
    in_place = True

    @staticmethod
    def version() -> str:
        return str(_runtime().__version__)

    def load(self) -> None:
        self.threads = self.whole_number("num_threads", 1) if self.options.get("num_threads") != "0" else 0
        self.level = self.one_of("level", list(workarounds.LEVELS), "all")
        self.arena = self.one_of("arena", ("on", "off"), "on")
        self.disabled = workarounds.disabled(self.options)
        names, self.entries, own = _split(self.options)
        self.on_cpu = providers.short(names[0]).lower() == "cpu"
        if self.on_cpu and own:
            raise BadOption(
                f"onnxruntime has no option {next(iter(own))!r}. It takes {', '.join(_OUR_OPTIONS)}, its own "
                "configuration keys, such as session.x64quantprecision, and those of the first of the providers."
            )
        self.providers = [providers.find(_runtime(), name, {} if at else own) for at, name in enumerate(names)]
        self.optimized: bytes | None = None
        self.times_late = self.facts["timed"]
        saves = self.facts["keep_optimized"] and not self.times_late
        self.inference = (self._session_that_saves(self.facts["scratch"]) if saves else None) or self._session()

    def _session(self) -> Any:
        settings = self._settings()
        if self.times_late:
            self.profile_folder = tempfile.TemporaryDirectory(prefix="layertap-")
            settings.enable_profiling = True
            settings.profile_file_prefix = os.path.join(self.profile_folder.name, "profile")
        if self.on_cpu:
            return self._open(settings)
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        tells = hasattr(_runtime().InferenceSession, "get_provider_graph_assignment_info")
        settings.log_severity_level = _WARNINGS if tells else _VERBOSE
        with listening(self.facts["isolated"]) as self.log:
            return self._open(settings)

    def _open(self, settings: Any) -> Any:
        inference = providers.session(
            _runtime(), self.model, settings, self.providers, disabled_optimizers=self.disabled
        )
        inference.disable_fallback()
        return inference

    def _settings(self) -> Any:
        settings = _runtime().SessionOptions()
        settings.log_severity_level = _ERRORS_ONLY
        settings.intra_op_num_threads = self.threads
        settings.graph_optimization_level = getattr(_runtime().GraphOptimizationLevel, workarounds.LEVELS[self.level])
        settings.enable_cpu_mem_arena = self.arena == "on"
        for key, value in self.entries.items():
            settings.add_session_config_entry(key, value)
        return settings

    def _session_that_saves(self, scratch: str) -> Any:
        """A session, which leaves its optimized model without the weights in `self.optimized`. None if it can't."""
        if not self.on_cpu:
            # Other providers compile parts of the model, which can't be saved.
            return None
        settings = self._settings()
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            settings.optimized_model_filepath = os.path.join(folder, "optimized.onnx")
            settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
            # Where there are no links, the weights are really written.
            with contextlib.suppress(OSError):
                os.symlink(os.devnull, os.path.join(folder, "weights"))
            try:
                session = self._open(settings)
            except Exception:  # Its errors share no base. If the model is to blame, a plain load will say so.
                return None
            with open(settings.optimized_model_filepath, "rb") as file:
                self.optimized = file.read()
        return session

    def run(self, inputs: list[Any]) -> list[Any]:
        self.inference = self.inference or self._session()
        feeds = {tensor["name"]: values for tensor, values in zip(self.facts["inputs"], inputs)}
        outputs = self.inference.run(None, feeds)
        # A sequence comes as a list, a map as a dict, and text as an array of objects.
        return [values if hasattr(values, "dtype") and not values.dtype.hasobject else None for values in outputs]

    def run_into(self, inputs: list[Any], targets: list[Any]) -> list[Any]:
        self.inference = self.inference or self._session()
        binding = self.inference.io_binding()
        for tensor, values in zip(self.facts["inputs"], inputs):
            binding.bind_cpu_input(tensor["name"], values)
        for output, target in zip(self.inference.get_outputs(), targets):
            if target is None:
                binding.bind_output(output.name)
            else:
                binding.bind_output(output.name, "cpu", 0, target.dtype, target.shape, target.ctypes.data)
        self.inference.run_with_iobinding(binding)
        return [
            (result.numpy() if result.is_tensor() else None) if target is None else target
            for result, target in zip(binding.get_outputs(), targets)
        ]

    def late_layer_seconds(self) -> list[list[float] | None]:
        """A session can't time again once it has told, so the next inference starts a new one."""
        if self.inference is None:
            return []
        with self.profile_folder, open(self.inference.end_profiling(), encoding="utf-8", errors="replace") as file:
            self.inference, text = None, file.read()
        try:
            return Names(self.facts["layers"]).seconds(json.loads(text, strict=False))
        except ValueError:  # It doesn't escape the quotes in a node's name.
            return []

    def placement(self) -> dict[str, Any] | None:
        if self.on_cpu:
            return None
        first = self.providers[0]
        assigned = [(providers.short(name), node) for name, node in providers.assigned(self.inference, self.log)]
        name, ran_on = providers.short(first.name), Names(self.facts["layers"]).ran_on(assigned)
        taken = sum(provider == name for provider, _ in assigned)
        device, driver = providers.hardware(first)
        return {
            "first": name,
            "was_asked": True,
            "taken": taken,
            "ran_on": ran_on,
            "reason": providers.without_device(first) or self._complaints(ask_again=not taken),
            "device": device,
            "driver": driver,
        }

    def _complaints(self, ask_again: bool) -> str | None:
        """Why a provider left a node is often only in the verbose log, which is too slow to keep every time."""
        said = [found[1] for found in map(_COMPLAINT.match, self.log) if found and not _NO_REASON.search(found[1])]
        if ask_again:
            settings = self._settings()
            settings.log_severity_level = _VERBOSE
            with listening(self.facts["isolated"]) as log:
                self._open(settings)
            said += [found[1] or found[2] for found in map(_VERBOSE_REASON.match, log) if found]
        return "\n".join(line[:300] for line in list(dict.fromkeys(said))[:4]) or None

    def passes(self) -> list[str]:
        settings = self._settings()
        settings.log_severity_level = _INFO
        with listening(self.facts["isolated"]) as log:
            self._open(settings)
        return list(dict.fromkeys(re.findall(r"GraphTransformer (\S+) modified: 1", "\n".join(log))))

    def reset(self) -> None:
        """An ONNX model has no state."""

    def integer_kernels(self) -> int | None:
        if not self.facts["quantized"] or self.optimized is None:
            return None
        return sum(len(name) >= length[0] for length, name in re.findall(_INTEGER_KERNEL, self.optimized))

    def optimized_model(self, scratch: str) -> bytes | None:
        if self.optimized is None:
            self._session_that_saves(scratch)
        return self.optimized


def _split(options: dict[str, str]) -> tuple[list[str], dict[str, str], dict[str, str]]:
    """The providers, the session's configuration, whose keys have a dot, and the first provider's options."""
    others = {key: value for key, value in options.items() if key not in _OUR_OPTIONS}
    entries = {key: others.pop(key) for key in list(others) if "." in key}
    return options.get("providers", "CPU").split(","), entries, others


def _is_shared_out(options: dict[str, str]) -> bool:
    return providers.short(_split(options)[0][0]).lower() != "cpu"


def reproducer(options: dict[str, str]) -> str:
    names, entries, own = _split(options)
    lines = [f"options.add_session_config_entry({key!r}, {value!r})" for key, value in entries.items()]
    if options.get("arena") == "off":
        lines.append("options.enable_cpu_mem_arena = False")
    helper, chosen = "", repr([providers.CPU])
    if _is_shared_out(options):
        helper, chosen = providers.SCRIPT, "providers or None"
        # The CPU takes the rest whether it is listed or not.
        wanted = [name.strip() for name in names if providers.short(name).lower() != "cpu"]
        calls = (
            f"add(options, {name!r}, {providers.with_defaults(name, {} if at else own)!r})"
            for at, name in enumerate(wanted)
        )
        lines.append(f"providers = {' + '.join(calls)}")
    if off := workarounds.disabled(options):
        chosen += f", disabled_optimizers={off!r}"
    return _REPRODUCER.format(
        helper=helper,
        level=workarounds.LEVELS[options.get("level", "all")],
        threads=int(options.get("num_threads", 1)),
        entries="".join(f"\n    {line}" for line in lines),
        providers=chosen,
    )


def _protect_kernels(graph: Any) -> tuple[Any, dict[int, Any]]:
    """This runs in layertap's own process."""
    from layertap.passes.keep_integer_kernels import keep_integer_kernels

    return keep_integer_kernels(graph)


def _survivors(graph: Any, optimized: bytes) -> set[str]:
    """This too runs in layertap's own process."""
    from layertap.models.onnx.survivors import survivors

    return survivors(graph, optimized)


ENTRY = Entry(
    name="onnxruntime",
    summary="ONNX Runtime",
    adapter=OnnxRuntime,
    reproducer=reproducer,
    package="onnxruntime",
    install='pip install ".[onnx]" in the clone',
    formats=("onnx",),
    internals=Internals(
        rank=70,
        protect_kernels=_protect_kernels,
        survivors=_survivors,
        # An arena would keep each piece's memory until the last one is done.
        piece_options={"arena": "off"},
        maps_weights=True,
        infers_shapes=True,
        times_by_name=True,
        tells_by_name=_is_shared_out,
        exact_options={"session.x64quantprecision": "1"},
        prefers_unsigned=True,
        alternatives=workarounds.alternatives,
        without_passes=workarounds.without_passes,
        hidden_passes=workarounds.RULES,
    ),
)
