"""Recording a PyTorch module's run, operator by operator. PyTorch is imported only for a module that is given."""

import contextlib
import functools
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from layertap.base.errors import InputError
from layertap.dumps.recording import Item
from layertap.graph import Array

#: They give the same values in the same order.
_SAME_AGAIN = {
    *("view", "_unsafe_view", "reshape", "_reshape_alias", "squeeze", "unsqueeze", "flatten", "expand"),
    *("clone", "contiguous", "detach", "alias", "lift_fresh", "slice"),
}
#: What they give is not written yet.
_UNWRITTEN = {"empty_like", "new_empty", "new_empty_strided"}


def recorded_items(module: Any, inputs: Any) -> list[Item]:
    """The inputs, each operator's result, and the outputs, all as copies. The module is left as it was.

    `inputs` is a tensor or an array, a tuple or a list of arguments, or a dict of them by keyword.
    """
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    if not isinstance(module, torch.nn.Module):
        raise InputError(f"A {type(module).__name__} can't be recorded. Give a torch.nn.Module.")
    recorder = _Recorder(torch)

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return recorder.call(operator, args, kwargs or {})

    positional, keywords = _arguments(torch, module, inputs)
    for name, tensor in (*_named_positional(module, positional), *_leaves("", keywords)):
        recorder.add(name, tensor, {}, "input")
    with (
        _left_as_it_was(torch, module),
        _in_plain_steps(torch),
        recorder.following(module),
        torch.no_grad(),
        Watching(),
    ):
        result = module(*positional, **keywords)
    outputs = [tensor for _, tensor in _leaves("", result)]
    if not outputs:
        raise InputError(f"{type(module).__name__} returns no tensor. Wrap it in a module that does.")
    for position, tensor in enumerate(outputs):
        recorder.add(f"output_{position}", tensor, {"operator": "output", "reads": recorder.names([tensor])}, "output")
    return recorder.items


def _arguments(torch: Any, module: Any, inputs: Any) -> tuple[list[Any], dict[str, Any]]:
    """Copies, as a module may write into its inputs."""
    device = next((each.device for each in module.parameters()), None)

    def copied(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return torch.from_numpy(np.array(value, order="C")).to(device)
        if type(value) in (list, tuple):
            return type(value)(map(copied, value))
        if type(value) is dict:
            return {key: copied(each) for key, each in value.items()}
        return value.detach().clone() if isinstance(value, torch.Tensor) else value

    if not isinstance(inputs, Mapping):
        return [*map(copied, inputs if isinstance(inputs, tuple | list) else [inputs])], {}
    try:
        inspect.signature(module.forward).bind(**inputs)
    except (TypeError, ValueError):
        # They go by the exported model's names.
        return [*map(copied, inputs.values())], {}
    return [], {name: copied(value) for name, value in inputs.items()}


def _named_positional(module: Any, arguments: list[Any]) -> Iterator[tuple[str, Any]]:
    names: list[str] = []
    with contextlib.suppress(ValueError):
        parameters = inspect.signature(module.forward).parameters.values()
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    for position, value in enumerate(arguments):
        yield from _leaves(names[position] if position < len(names) else f"input_{position}", value)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The tensors in lists, dicts and dataclasses, however nested."""
    if hasattr(value, "untyped_storage"):
        yield name, value
        return
    if hasattr(value, "__dataclass_fields__") and not isinstance(value, Mapping):
        value = vars(value)
    parts = value.items() if isinstance(value, Mapping) else enumerate(value) if isinstance(value, list | tuple) else ()
    for key, part in parts:
        yield from _leaves(f"{name}.{key}" if name else str(key), part)


@contextlib.contextmanager
def _left_as_it_was(torch: Any, module: Any) -> Iterator[None]:
    """In training mode, a run moves the running statistics and draws random numbers."""
    buffers = [
        (owner, name, buffer, buffer.clone())
        for owner in module.modules()
        for name, buffer in owner.named_buffers(recurse=False)
    ]
    devices = {each.device.index for each in module.parameters() if each.is_cuda}
    try:
        with torch.random.fork_rng(devices=sorted(devices)):
            yield
    finally:
        with torch.no_grad():
            for owner, name, buffer, before in buffers:
                if not torch.equal(buffer, before):
                    buffer.copy_(before)
                setattr(owner, name, buffer)


@contextlib.contextmanager
def _in_plain_steps(torch: Any) -> Iterator[None]:
    """Fused attention would hide the tensors that exporters spell out, and TF32 would blur all of them."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    backends = torch.backends
    was_fast, was_tf32 = backends.mha.get_fastpath_enabled(), backends.cudnn.allow_tf32
    backends.mha.set_fastpath_enabled(False)
    backends.cudnn.allow_tf32 = False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        backends.mha.set_fastpath_enabled(was_fast)
        backends.cudnn.allow_tf32 = was_tf32


class _Recorder:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.items: list[Item] = []
        #: The modules that are running, outermost first.
        self._running: list[tuple[str, Any]] = []
        #: The item for each view of memory, and for each whole block, with a tensor that keeps it from being reused.
        self._known: dict[object, tuple[Item, Any]] = {}
        self._times = Counter[str]()

    @contextlib.contextmanager
    def following(self, root: Any) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for path, module in root.named_modules():
                if not isinstance(module, self._torch.jit.ScriptModule):
                    hooks.callback(module.register_forward_pre_hook(functools.partial(self._enter, path)).remove)
                    hooks.callback(module.register_forward_hook(self._leave).remove)
            yield

    def _enter(self, path: str, module: Any, arguments: Any) -> None:
        self._running.append((path, module))

    def _leave(self, module: Any, arguments: Any, result: Any) -> None:
        """The result of a module that has no others inside it gets that module's own name."""
        path, _ = self._running.pop()
        item = self._item(result) if isinstance(result, self._torch.Tensor) else None
        is_leaf = next(module.children(), None) is None
        if is_leaf and item is not None and self.items[-1] is item and item.name.startswith(f"{path}/"):
            item.name = self._numbered(path)

    def _numbered(self, name: str) -> str:
        self._times[name] += 1
        return name if self._times[name] == 1 else f"{name}#{self._times[name]}"

    @staticmethod
    def _keys(tensor: Any) -> tuple[object, object]:
        return (tensor.data_ptr(), tuple(tensor.shape), tensor.stride()), tensor.untyped_storage().data_ptr()

    def _item(self, tensor: Any) -> Item | None:
        keys = self._keys(tensor) if self._is_plain(tensor) else ()
        return next((self._known[key][0] for key in keys if key in self._known), None)

    def _is_plain(self, tensor: Any) -> bool:
        return bool(tensor.layout is self._torch.strided and not tensor.is_nested and tensor.numel())

    def names(self, tensors: list[Any]) -> list[str]:
        return list(dict.fromkeys(item.name for tensor in tensors if (item := self._item(tensor)) is not None))

    def call(self, operator: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        """Run one operator, and keep what it gives if that follows from the inputs."""
        operands = [tensor for _, tensor in _leaves("", [args, kwargs])]
        reads, first = self.names(operands), self._item(operands[0]) if operands else None
        result, name = operator(*args, **kwargs), operator.overloadpacket.__name__
        if not reads or name in _UNWRITTEN:
            return result
        # A list is parts, as of a split. A tuple is one result with by-products, such as a norm's statistics.
        for _, tensor in _leaves("", result[:1] if isinstance(result, tuple) else result):
            if name in _SAME_AGAIN and first is not None and tensor.numel() == first.values.size:
                self._known[self._keys(tensor)[0]] = first, tensor
            elif self._is_plain(tensor):
                self._add_step(name, tensor, reads, _options(operator, args, kwargs))
        return result

    def _add_step(self, operator: str, tensor: Any, reads: list[str], options: dict[str, Any]) -> None:
        path, module = self._running[-1] if self._running else ("", None)
        facts: dict[str, Any] = {"operator": operator.strip("_"), "module": path, "reads": reads, "options": options}
        if module is not None and module.training:
            facts["training"] = path or type(module).__name__
        self.add(self._numbered(f"{path}/{facts['operator']}".lstrip("/")), tensor, facts, "inner")

    def add(self, name: str, tensor: Any, facts: dict[str, Any], side: Any) -> None:
        if tensor.dtype is self._torch.bfloat16:
            facts["computed_in"] = "bfloat16"
        self.items.append(item := Item(name, self._copy(tensor), side=side, facts=facts))
        if self._is_plain(tensor):
            view, block = self._keys(tensor)
            self._known[view] = item, tensor
            if block not in self._known or tensor.numel() >= self._known[block][0].values.size:
                self._known[block] = item, tensor

    def _copy(self, tensor: Any) -> Array:
        plain = tensor.dequantize() if tensor.is_quantized else tensor.detach()
        plain = plain.float() if plain.dtype is self._torch.bfloat16 else plain
        return np.array(plain.numpy(force=True), order="C")


def _options(operator: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that are plain numbers or words."""
    names = (argument.name for argument in operator._schema.arguments)

    def is_plain(value: Any) -> bool:
        return all(map(is_plain, value)) if isinstance(value, list) else isinstance(value, bool | int | float | str)

    return {
        name: value for name, value in (dict(zip(names, args, strict=False)) | dict(kwargs)).items() if is_plain(value)
    }
