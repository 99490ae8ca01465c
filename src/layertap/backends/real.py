"""A real runtime, behind its adapter."""

import contextlib
import importlib.util
import itertools
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layertap.backends.base import Backend, Program
from layertap.backends.process import Worker
from layertap.backends.worker import spill
from layertap.backends.worker.entry import Entry
from layertap.backends.worker.service import Service
from layertap.base.errors import InputError, RuntimeFailure, WriteError
from layertap.base.files import writing

if TYPE_CHECKING:
    from layertap.graph import Array, Graph, Tensor

_MANY_LAYERS, _MANY_WEIGHTS = 1000, 2**27
_MAKE_ROOM = "Make room, or set TMPDIR"


class RealBackend(Backend):
    def __init__(self, entry: Entry, python: str | None, timeout: float, isolate: bool) -> None:
        if python and not isolate:
            raise InputError("Another interpreter needs a worker process: drop `python` or `isolate=False`.")
        if not 0 < timeout < 2**31:
            raise InputError(f"The time limit must be a number of seconds above 0, not {timeout}.")
        self.name, self.entry = entry.name, entry
        self._python, self._timeout, self._isolate = python and os.fspath(python), timeout, isolate
        module, system = entry.internals.system_python or ("", "")
        if not python and system and not importlib.util.find_spec(module) and os.path.exists(system):
            # It is built for another interpreter, so it can't run in this process even if asked to.
            self._isolate, python = True, system
        self.python = python and os.fspath(python)
        self._handles = itertools.count()
        self._server: Worker | Service = self._start()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.entry, self._python, self._timeout, self._isolate)

    def _start(self, soiled: bool = False) -> Worker | Service:
        adapter = self.entry.adapter
        assert adapter is not None
        if self._isolate:
            return Worker(self.name, adapter, self.python, self._timeout, soiled)
        return Service(lambda: adapter)

    def _live_server(self) -> Worker | Service:
        if isinstance(self._server, Worker) and not self._server.alive:
            self._server = self._start()
        return self._server

    @contextlib.contextmanager
    def afresh(self) -> Iterator[None]:
        usual, self._server = self._server, self._start(soiled=True)
        try:
            yield
        finally:
            self.close()
            self._server = usual

    def ask(self, server: Worker | Service, arrays: Sequence[Any] = (), **request: Any) -> tuple[Any, list[Any]]:
        reply, results = server.answer(request, arrays)
        if reply.get("error") == "missing":
            where = f" for {self._python}" if self._python else ""
            remedy = f"install {self.entry.package} there" if self._python else self.entry.install
            raise InputError(f"{self.name} is not installed{where} ({reply['reason']}). To get it: {remedy}.")
        if reply.get("error") == "option":
            raise InputError(reply["reason"].splitlines()[0])
        if reply.get("error") == "disk":
            reason = reply["reason"].splitlines()[0]
            raise WriteError(f"Can't write the model's tensors to {tempfile.gettempdir()}: {reason}. {_MAKE_ROOM}.")
        if "error" in reply:
            raise RuntimeFailure(self.name, "refused", reply["reason"])
        return reply, results

    def version(self) -> str:
        return f"{self.entry.package} {self.ask(self._live_server(), action='version')[0]['version']}"

    def load(self, graph: "Graph", options: Mapping[str, Any]) -> Program:
        from layertap import models

        internals = self.entry.internals
        given, as_real = graph, dict[int, "Tensor"]()
        quantized = graph.format == "onnx" and any(tensor.quantization for tensor in graph.producers())
        if quantized and internals.protect_kernels:
            graph, as_real = internals.protect_kernels(graph)
        operations = graph.operations
        facts: dict[str, Any] = {
            "backend": self.name,
            "inputs": list(map(_describe, graph.inputs)),
            "outputs": list(map(_describe, graph.outputs)),
            "isolated": self._isolate,
            "keep_optimized": internals.survivors is not None and _worth_keeping(graph, quantized),
            "quantized": quantized,
            "operations": len(operations),
            "activation_bytes": sum(8 * math.prod(tensor.shape) for tensor in graph.producers()),
        }
        program = _RealProgram(self, self._live_server(), next(self._handles), given, as_real)
        texts = {key: str(value) for key, value in options.items()}
        with contextlib.ExitStack() as stack:
            folder = facts["scratch"] = stack.enter_context(_scratch_folder())
            try:
                model = models.runnable(graph, internals.reads_circle, Path(folder), internals.maps_weights)
            except WriteError:
                raise
            except InputError as error:
                raise RuntimeFailure(self.name, "refused", str(error)) from None
            streamed = isinstance(model, Path) and model.parent == Path(folder)
            if self.entry.needs_file:
                model = _as_file(model, folder, graph.format)
            content, path = ([model], None) if isinstance(model, bytes) else ([], os.fspath(model))
            reply, _ = program.ask(content, action="load", path=path, options=texts, facts=facts)
            if streamed:
                # The runtime may read it again, to reset its state.
                program.files = stack.pop_all()
        program.integer_kernels, program.precision = reply["integer_kernels"], reply["precision"]
        if not reply["in_place"]:
            program.copies = "its runtime keeps buffers of its own, unlike reference and onert"
        elif isinstance(self._server, Worker):
            program.copies = "it runs in a worker process, unless you use Runtime(isolate=False)"
        if reply["delegated"] is not None:
            program.delegated = [operations[position] for position in reply["delegated"]]
        return program

    def reproducer(self, options: Mapping[str, Any]) -> str:
        assert self.entry.reproducer is not None
        return self.entry.reproducer({key: str(value) for key, value in options.items()})

    def model_file(self, graph: "Graph") -> bytes:
        from layertap import models

        return models.as_bytes(graph, self.entry.internals.reads_circle)

    def close(self) -> None:
        if isinstance(self._server, Worker):
            self._server.close()
        else:
            self._server.models.clear()


class _RealProgram(Program):
    def __init__(
        self,
        backend: RealBackend,
        server: Worker | Service,
        handle: int,
        graph: "Graph",
        as_real: Mapping[int, "Tensor"],
    ) -> None:
        #: The quantized outputs that the runtime gives as real values, by position.
        self._as_real, self.files = as_real, contextlib.ExitStack()
        self._backend, self._server, self._handle, self._graph = backend, server, handle, graph

    def ask(self, arrays: Sequence[Any] = (), **request: Any) -> tuple[Any, list[Any]]:
        return self._backend.ask(self._server, arrays, handle=self._handle, **request)

    def run(self, inputs: Sequence["Array"], targets: Sequence["Array | None"] = ()) -> list["Array"]:
        if any(target is not None for target in targets):
            reply, outputs = self.ask(inputs, action="run", targets=targets)
        elif self.spill_above is not None and os.name == "posix":  # Elsewhere a mapped file can't be deleted.
            reply, outputs = self._run_with_spill(inputs)
        else:
            reply, outputs = self.ask(inputs, action="run")
        self.seconds, self.layer_seconds = reply["seconds"], reply["layer_seconds"]
        for position in reply["absent"]:
            outputs.insert(position, _no_value())
        for position, tensor in self._as_real.items():
            outputs[position] = _requantized(tensor, outputs[position])
        return outputs

    def _run_with_spill(self, inputs: Sequence["Array"]) -> tuple[Any, list[Any]]:
        """The worker makes the file only if its outputs are large. A worker that pipes them all the same is right."""
        with writing("a temporary file", _MAKE_ROOM):
            path = Path(tempfile.gettempdir(), f"layertap-{os.urandom(8).hex()}")
        try:
            reply, outputs = self.ask(inputs, action="run", spill=str(path), spill_above=self.spill_above)
            return reply, spill.read(str(path), reply["spilled"]) if "spilled" in reply else outputs
        finally:
            path.unlink(missing_ok=True)

    def surviving(self) -> set[str] | None:
        survivors = self._backend.entry.internals.survivors
        if survivors is None:
            return None
        with _scratch_folder() as folder:
            _, optimized = self.ask(action="optimized_model", scratch=folder)
        return survivors(self._graph, optimized[0]) if optimized else None

    def time_layers(self) -> None:
        self.ask(action="time_layers")

    def reset(self) -> None:
        self.ask(action="reset")

    def close(self) -> None:
        with self.files:
            if not isinstance(self._server, Worker) or self._server.alive:
                self.ask(action="unload")


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """It is made on this side, so that it goes even if the worker is killed."""
    with writing("a temporary folder", _MAKE_ROOM):
        return tempfile.TemporaryDirectory(prefix="layertap-")


def _no_value() -> "Array":
    import numpy as np

    return np.empty(0, object)


def _requantized(tensor: "Tensor", real: "Array") -> "Array":
    """The values lie on the 8-bit grid, so float32 is exact enough."""
    assert tensor.quantization
    steps = real.astype("float32", copy=False) / tensor.quantization.scale[0]
    steps += int(tensor.quantization.zero_point[0])
    return steps.round(out=steps).astype(tensor.dtype)


def _worth_keeping(graph: "Graph", quantized: bool) -> bool:
    """Whether the runtime should write down its optimized model as it loads, which makes it hold its weights twice.

    A quantized model's integer kernels are counted there, and a long untapped one would be slow to load again for it.
    """
    if not quantized:
        outputs, operations = set(graph.outputs), graph.operations
        if len(operations) < _MANY_LAYERS or any(not outputs.isdisjoint(layer.inputs) for layer in operations):
            return False
    return sum(math.prod(tensor.shape) for tensor in graph.tensors() if tensor.constant) < _MANY_WEIGHTS


def _describe(tensor: "Tensor") -> dict[str, Any]:
    return {"name": tensor.name, "dtype": tensor.dtype, "shape": tensor.shape}


def _as_file(model: Path | bytes, folder: str, format: str) -> Path:
    if isinstance(model, Path):
        return model
    # Runtimes go by the ending.
    path = Path(folder, "model.circle" if model[4:8] == b"CIR0" else f"model.{format}")
    with writing(path):
        path.write_bytes(model)
    return path
