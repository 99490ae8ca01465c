"""LiteRT's interpreter: reference kernels, optimized kernels, XNNPACK, or a vendor's delegate."""

from __future__ import annotations

import copy
import functools
import os
from typing import Any

from layertap.backends.builtin import litert_compiled
from layertap.backends.plugin import Adapter, BadOption, Entry
from layertap.backends.worker.entry import Alternative, Internals

_RESOLVERS = {"litert-ref": "BUILTIN_REF", "litert": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "xnnpack": "AUTO"}

_REPRODUCER = """\
from ai_edge_litert.interpreter import Interpreter, OpResolverType{load}


def run(path, inputs):
    model = Interpreter(path, experimental_op_resolver_type=OpResolverType.{resolver}, num_threads={threads}{delegates})
    model.allocate_tensors()
    for detail, values in zip(model.get_input_details(), inputs):
        model.set_tensor(detail["index"], values)
    model.invoke()
    return [model.get_tensor(detail["index"]) for detail in model.get_output_details()]
"""


class LiteRT(Adapter):
    @classmethod
    def chosen(cls, options: dict[str, str], facts: dict[str, Any]) -> type[Adapter]:
        """The interpreter can neither force float16 nor work on the caller's arrays."""
        return litert_compiled.Compiled if _is_half(facts["backend"], options) or facts["in_place"] else cls

    @staticmethod
    def version() -> str:
        import ai_edge_litert.interpreter

        return str(getattr(ai_edge_litert, "__version__", "unknown"))

    def load(self) -> None:
        self.threads = self.whole_number("num_threads", 1)
        # A caller that needs no state, and no result past the next inference, may have views.
        self.lends = self.options.pop("lend", None) is not None
        self.library = self.options.pop("delegate", None)
        if self.library is None:
            known = "num_threads, and delegate=PATH with that delegate's own options"
            if self.facts["backend"] == "xnnpack":
                self.one_of("precision", ("f16", "f32"), "f32")
                known = f"precision, {known}"
            self.refuse_other_options(known)
        self.reset()

    def reset(self) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        # Only a new interpreter forgets resource variables.
        self.interpreter: Any = None
        self.interpreter = Interpreter(
            **{"model_path" if isinstance(self.model, str) else "model_content": self.model},
            experimental_delegates=[self._delegate()] if self.library is not None else None,
            experimental_op_resolver_type=OpResolverType[_RESOLVERS[self.facts["backend"]]],
            num_threads=self.threads,
        )
        self.inputs = [detail["index"] for detail in self.interpreter.get_input_details()]
        self.outputs = [detail["index"] for detail in self.interpreter.get_output_details()]
        self._resize([tensor["shape"] for tensor in self.facts["inputs"]])

    def _delegate(self) -> Any:
        from ai_edge_litert.interpreter import load_delegate

        try:
            return load_delegate(self.library, self.options)
        except (OSError, AttributeError) as error:
            raise BadOption(
                f"Can't load the delegate {self.library}: {error}. Give its shared library's path."
            ) from None

    def _resize(self, shapes: list[Any]) -> None:
        for detail, shape in zip(self.interpreter.get_input_details(), shapes):
            if list(detail["shape"]) != list(shape):
                self.interpreter.resize_tensor_input(detail["index"], shape)
        self.interpreter.allocate_tensors()
        self.shapes = [list(shape) for shape in shapes]

    def run(self, inputs: list[Any]) -> list[Any]:
        if self.shapes != [list(values.shape) for values in inputs]:
            self._resize([values.shape for values in inputs])
        for index, values in zip(self.inputs, inputs):
            self.interpreter.set_tensor(index, values)
        try:
            self.interpreter.invoke()
        except RuntimeError as error:
            if not (self.lends and "reference to internal data" in str(error)):
                raise
            # A view lingers, as in the garbage that compiling leaves. It may keep the old interpreter.
            self.reset()
            return self.run(inputs)
        if self.facts["isolated"] or self.lends:
            # The worker has sent these views on before it touches the interpreter again.
            return [self._view(index) for index in self.outputs]
        return [self.interpreter.get_tensor(index) for index in self.outputs]

    def _view(self, index: int) -> Any:
        try:
            return self.interpreter.tensor(index)()
        except ValueError:  # An empty tensor has no memory to view.
            return self.interpreter.get_tensor(index)

    def placement(self) -> dict[str, Any] | None:
        if self.library is None and self.facts["backend"] != "xnnpack":
            return None
        name = "XNNPACK" if self.library is None else os.path.basename(self.library)
        taken = self._delegated()
        if self.library is not None and self.facts["backend"] == "xnnpack":
            # XNNPACK takes what the vendor's delegate leaves, and its nodes look the same.
            taken = self._without_xnnpack()._delegated()
        ran_on = [name if position in taken else "CPU" for position in range(self.facts["operations"])]
        return {"first": name, "was_asked": self.library is not None, "taken": len(taken), "ran_on": ran_on}

    def _without_xnnpack(self) -> LiteRT:
        other = copy.copy(self)
        other.facts = {**self.facts, "backend": "litert"}
        other.reset()
        return other

    def _delegated(self) -> set[int]:
        # There is no public list of nodes. A delegate's nodes come after the model's; walk back through each.
        nodes = self.interpreter._interpreter
        count = self.facts["operations"]
        producers = {int(tensor): node for node in range(count) for tensor in nodes.NodeOutputs(node)}
        taken: set[int] = set()
        for node in range(count, nodes.NumNodes()):
            boundary, pending = set(nodes.NodeInputs(node).tolist()), nodes.NodeOutputs(node).tolist()
            while pending:
                tensor = pending.pop()
                if tensor not in boundary and tensor in producers and producers[tensor] not in taken:
                    taken.add(producers[tensor])
                    pending += nodes.NodeInputs(producers[tensor]).tolist()
        return taken


def _is_half(backend: str, options: dict[str, str]) -> bool:
    """With a vendor's delegate, every option is that delegate's."""
    return backend == "xnnpack" and options.get("precision") == "f16" and "delegate" not in options


def reproducer(name: str, options: dict[str, str]) -> str:
    if _is_half(name, options):
        return litert_compiled.reproducer(name, options)
    own = dict(options)
    threads, library = int(own.pop("num_threads", 1)), own.pop("delegate", None)
    load = delegates = ""
    if library:
        # A bare name is for the system's loader to find.
        path = os.path.abspath(library) if os.sep in library else library
        load, delegates = ", load_delegate", f", experimental_delegates=[load_delegate({path!r}, {own!r})]"
    return _REPRODUCER.format(load=load, resolver=_RESOLVERS[name], threads=threads, delegates=delegates)


def _alternatives(name: str, options: dict[str, str]) -> list[Alternative]:
    """Float32; then no delegate of a vendor's; and then its other kernels, the fastest first."""
    found = [Alternative((("precision", "f32"),))] * _is_half(name, options)
    for other, resolver in reversed(_RESOLVERS.items()):
        if other != name or "delegate" in options:
            code = f"Interpreter(path, experimental_op_resolver_type=OpResolverType.{resolver})"
            found.append(Alternative(backend=other, code=code))
    return found


def _entry(name: str, summary: str, rank: int) -> Entry:
    return Entry(
        name=name,
        summary=summary,
        adapter=LiteRT,
        reproducer=functools.partial(reproducer, name),
        package="ai-edge-litert",
        install="pip install ai-edge-litert",
        internals=Internals(rank=rank, alternatives=functools.partial(_alternatives, name)),
    )


REFERENCE_KERNELS = _entry("litert-ref", "LiteRT's reference kernels", rank=10)
OPTIMIZED_KERNELS = _entry("litert", "LiteRT's optimized kernels, no delegate", rank=20)
XNNPACK = _entry("xnnpack", "LiteRT with its default delegate", rank=30)
