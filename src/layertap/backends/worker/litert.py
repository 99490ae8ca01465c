"""LiteRT's interpreter: reference kernels, optimized kernels, XNNPACK, or a vendor's delegate."""

from __future__ import annotations

from typing import Any

import ai_edge_litert
from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

from .adapter import BadOption, BaseModel

_RESOLVERS = {
    "litert-ref": OpResolverType.BUILTIN_REF,
    "litert": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": OpResolverType.AUTO,
}


def version() -> str:
    return str(getattr(ai_edge_litert, "__version__", "unknown"))


class Model(BaseModel):
    def __init__(self, model: str | bytes, options: dict[str, str], facts: dict[str, Any]) -> None:
        super().__init__(model, options, facts)
        self.threads = self.whole_number("num_threads", 1)
        # A caller that needs no state, and no result past the next inference, may have views.
        self.lends = self.options.pop("lend", None) is not None
        self.library = self.options.pop("delegate", None)
        if self.library is None:
            self.refuse_other_options("num_threads, and delegate=PATH with that delegate's own options")
        self.reset()

    def reset(self) -> None:
        # Only a new interpreter forgets resource variables.
        self.interpreter: Any = None
        self.interpreter = Interpreter(
            **{"model_path" if isinstance(self.model, str) else "model_content": self.model},
            experimental_delegates=[self._delegate()] if self.library is not None else None,
            experimental_op_resolver_type=_RESOLVERS[self.facts["backend"]],
            num_threads=self.threads,
        )
        self.inputs = [detail["index"] for detail in self.interpreter.get_input_details()]
        self.outputs = [detail["index"] for detail in self.interpreter.get_output_details()]
        self._resize([each["shape"] for each in self.facts["inputs"]])

    def _delegate(self) -> Any:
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

    def delegated(self) -> list[int] | None:
        if self.library is None and self.facts["backend"] != "xnnpack":
            return None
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
        return sorted(taken)
