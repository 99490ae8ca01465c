"""A real runtime, behind its adapter."""

import contextlib
import functools
import importlib.util
import itertools
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layertap.backends.base import Backend, Program, Use
from layertap.backends.local import start_worker
from layertap.backends.real_program import MAKE_ROOM, RealProgram, scratch_folder
from layertap.backends.worker.entry import Entry
from layertap.backends.worker.process import Worker
from layertap.backends.worker.service import Service
from layertap.base.errors import InputError, RuntimeFailure, WriteError
from layertap.base.files import writing
from layertap.base.placement import Placement

if TYPE_CHECKING:
    from layertap.backends.remote import RemoteWorker
    from layertap.graph import Graph, Layer, Tensor
    from layertap.models.needs import Needs

    Server = Worker | RemoteWorker | Service

_MANY_LAYERS, _MANY_WEIGHTS = 1000, 2**27


class RealBackend(Backend):
    def __init__(self, entry: Entry, python: str | None, timeout: float, isolate: bool, remote: str | None) -> None:
        if (python or remote) and not isolate:
            raise InputError("Another interpreter needs a worker process: drop `python` and `remote`, or `isolate`.")
        if python and remote:
            raise InputError("--remote ends with its own interpreter, as in 'ssh pi python3'. Leave --python out.")
        if remote is not None and not remote.strip():
            raise InputError("--remote is empty. Give a command that starts Python, such as 'ssh pi python3'.")
        if not 0 < timeout < 2**31:
            raise InputError(f"The time limit must be a number of seconds above 0, not {timeout}.")
        self.name, self.entry, self.remote = entry.name, entry, remote and remote.strip()
        self._python, self._timeout, self._isolate = python and os.fspath(python), timeout, isolate
        module, system = entry.internals.system_python or ("", "")
        if not (python or remote) and system and not importlib.util.find_spec(module) and os.path.exists(system):
            # It is built for another interpreter, so it can't run in this process even if asked to.
            self._isolate, python = True, system
        self.python = python and os.fspath(python)
        self._handles = itertools.count()
        self._server = self._start()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.entry, self._python, self._timeout, self._isolate, self.remote)

    def _start(self, soiled: bool = False) -> "Server":
        adapter = self.entry.adapter
        assert adapter is not None
        if self.remote:
            from layertap.backends.remote import RemoteWorker

            return RemoteWorker(self.remote, adapter, self._timeout, soiled)
        if self._isolate:
            return start_worker(adapter, self.python, self._timeout, soiled)
        return Service(lambda: adapter)

    def _live_server(self) -> "Server":
        if not self._server.alive:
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

    def ask(self, server: "Server", arrays: Sequence[Any] = (), **request: Any) -> tuple[Any, list[Any]]:
        reply, results = server.answer(request, arrays)
        error = reply.get("error")
        if error == "missing":
            elsewhere = repr(self.remote) if self.remote else self._python
            where = f" for {elsewhere}" if elsewhere else ""
            remedy = f"install {self.entry.package} there" if elsewhere else self.entry.install
            raise InputError(f"{self.name} is not installed{where} ({reply['reason']}). To get it: {remedy}.")
        if error == "option":
            raise InputError(reply["reason"].splitlines()[0])
        if error == "disk":
            folder = f"{reply['folder']} behind {self.remote!r}" if self.remote else tempfile.gettempdir()
            raise WriteError(
                f"Can't write the model's tensors to {folder}: {reply['reason'].splitlines()[0]}. {MAKE_ROOM}."
            )
        if error:
            raise RuntimeFailure(self.name, error, reply["reason"])
        return reply, results

    def version(self) -> str:
        return f"{self.entry.package} {self.ask(self._live_server(), action='version')[0]['version']}"

    def cpu(self) -> str:
        return self.ask(self._live_server(), action="version")[0]["cpu"]

    def load(self, graph: "Graph", options: Mapping[str, Any]) -> Program:
        return self.load_for(Use(), graph, options)

    def load_for(self, use: Use, graph: "Graph", options: Mapping[str, Any]) -> Program:
        internals, texts = self.entry.internals, {key: str(value) for key, value in options.items()}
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
            "timed": use.timed,
            "in_place": use.in_place and not self._isolate,
            "keep_optimized": internals.survivors is not None and _worth_keeping(graph, quantized),
            "quantized": quantized,
            "operations": len(operations),
            "activation_bytes": sum(8 * math.prod(tensor.shape) for tensor in graph.producers()),
        }
        by_name = (use.timed and internals.times_by_name) or bool(
            internals.tells_by_name and internals.tells_by_name(texts)
        )
        if by_name:
            facts["layers"] = [_describe_layer(layer) for layer in operations]
        server = self._live_server()
        ask = functools.partial(self.ask, server, handle=next(self._handles))
        program = RealProgram(ask, lambda: server.alive, internals, bool(self.remote), given, as_real)
        reply = self._hand_over(graph, self._needs(by_name), program, texts, facts)
        program.integer_kernels, program.precision = reply["integer_kernels"], reply["precision"]
        program.alignment, program.times_late = reply["alignment"], reply["times_late"]
        if use.timed and len(operations) != len(given.operations):
            program.timed_as = [layer.name for layer in operations]
        if self._isolate:
            program.copies = "it runs in a worker process, unless you use Runtime(isolate=False)"
        if not reply["in_place"]:
            program.copies = "its runtime keeps buffers of its own"
        if told := reply["placement"]:
            pairs = zip(operations, told.get("ran_on", ()), strict=False)
            program.placement = Placement(**{**told, "ran_on": {layer.name: who for layer, who in pairs if who}})
        return program

    def _needs(self, named_nodes: bool = False) -> "Needs":
        from layertap.models.needs import Needs

        internals = self.entry.internals
        return Needs(
            circle=internals.reads_circle,
            mapped_weights=internals.maps_weights and not self.remote,
            elsewhere=bool(self.remote),
            named_nodes=named_nodes,
            bare_outputs=internals.infers_shapes,
        )

    def _hand_over(
        self, graph: "Graph", needs: "Needs", program: RealProgram, options: dict[str, str], facts: dict[str, Any]
    ) -> Any:
        """Write the graph as a model, and have the runtime load it. Returns the reply."""
        from layertap import models

        with contextlib.ExitStack() as stack:
            folder = facts["scratch"] = stack.enter_context(scratch_folder())
            try:
                model = models.runnable(graph, needs, Path(folder))
            except WriteError:
                raise
            except InputError as error:
                raise RuntimeFailure(self.name, "refused", str(error)) from None
            # The runtime may read such a file again, to reset its state.
            streamed = isinstance(model, Path) and model.parent == Path(folder)
            request: dict[str, Any] = {"action": "load", "options": options, "facts": facts}
            if self.remote:
                files = _contents(Path(folder)) if streamed else _as_contents(model, graph.format)
                path = next(name for name in files if name.startswith("model."))
                as_file = streamed or self.entry.needs_file
                return program.ask(files=files, path=path if as_file else None, keep=streamed, **request)[0]
            if self.entry.needs_file:
                model = _as_file(model, folder, graph.format)
            content, local = ([model], None) if isinstance(model, bytes) else ([], os.fspath(model))
            reply, _ = program.ask(content, path=local, **request)
            if streamed:
                program.files = stack.pop_all()
            return reply

    def reproducer(self, options: Mapping[str, Any]) -> str:
        assert self.entry.reproducer is not None
        return self.entry.reproducer({key: str(value) for key, value in options.items()})

    def model_file(self, graph: "Graph") -> bytes:
        from layertap import models

        return models.as_bytes(graph, self._needs())

    def run_script(self, folder: Path, timeout: float) -> dict[str, Any]:
        if not self.remote:
            return super().run_script(folder, timeout)
        return self.ask(self._live_server(), action="script", files=_contents(folder), timeout=timeout)[0]

    def close(self) -> None:
        self._server.close()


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


def _describe_layer(layer: "Layer") -> dict[str, Any]:
    inputs = [tensor.name for tensor in layer.operands if not tensor.constant]
    return {
        "name": layer.name,
        "operator": layer.operator,
        "inputs": inputs,
        "outputs": [t.name for t in layer.outputs],
    }


def _file_name(content: bytes, format: str) -> str:
    """Runtimes go by the ending."""
    return "model.circle" if content[4:8] == b"CIR0" else f"model.{format}"


def _contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def _as_contents(model: Path | bytes, format: str) -> dict[str, bytes]:
    content = model if isinstance(model, bytes) else model.read_bytes()
    return {_file_name(content, format): content}


def _as_file(model: Path | bytes, folder: str, format: str) -> Path:
    if isinstance(model, Path):
        return model
    path = Path(folder, _file_name(model, format))
    with writing(path):
        path.write_bytes(model)
    return path
