"""A network on its backends."""

import contextlib
import time
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from layertap.backends.base import Backend, Program, Use
from layertap.base.errors import InputError, LayertapWarning, LinkError, RuntimeFailure
from layertap.base.files import PathLike
from layertap.base.placement import Placement, joined
from layertap.dumps.profile import Profile
from layertap.graph import Array, Layer, Tensor
from layertap.passes.add_debug import without_debug
from layertap.runtime.binding import bind_inputs, bind_outputs
from layertap.runtime.debug_output import Callback, DebugOutput
from layertap.runtime.network import Network
from layertap.runtime.partitions import Partition, split
from layertap.runtime.timing import Timing

if TYPE_CHECKING:
    from layertap.runtime.dump_folder import DumpFolder


class LoadedNetwork:
    def __init__(
        self,
        network: Network,
        backend: Callable[[str], Backend],
        lowest_id: int,
        dump_dir: PathLike | None,
        on_close: Callable[["LoadedNetwork"], object],
    ) -> None:
        self._options, self._on_close = network.options, on_close
        self._graph, taps = without_debug(network.graph)
        self._producers, self._outputs = self._graph.producers(), self._graph.named_outputs()
        self._input_taps = [tensor for tensor in taps if not self._producers[tensor].is_operation]
        self._folder: DumpFolder | None = None
        if dump_dir is not None:
            from layertap.runtime import dump_folder

            self._folder = dump_folder.DumpFolder(dump_dir)
            self._folder.before_loading(network.graph)
        self._programs = self._load(split(self._graph, taps), backend)
        self._timing = Timing(self._programs)
        self._ends = [(partition.graph.inputs, partition.graph.outputs) for partition, _ in self._programs]
        passed_on = self._input_taps or not set(self._graph.inputs).isdisjoint(self._graph.outputs)
        self._may_alias = bool(passed_on) or not all(program.copies for _, program in self._programs)
        if self._folder:
            self._folder.after_loading(lowest_id)
        #: Names this network's files in the dump folder.
        self.id = self._folder.id if self._folder else lowest_id
        self._debug = DebugOutput(self._options.debug_to_file)
        #: The folder that `debug_to_file` writes to, or None.
        self.debug_dir = self._debug.folder
        #: How long the runtimes took over the latest inference, without the time to pass tensors around.
        self.seconds = 0.0

    def _load(self, partitions: list[Partition], backend: Callable[[str], Backend]) -> list[tuple[Partition, Program]]:
        options = self._options
        use = Use(options.profiling_enabled, options.import_enabled or options.export_enabled)
        programs: list[tuple[Partition, Program]] = []
        first_of: dict[str, Program] = {}
        with contextlib.ExitStack() as undo:
            for partition in partitions:
                name = partition.backend
                own_options = options.model_options.get(name, {})
                program = undo.enter_context(backend(name).load_for(use, partition.graph, own_options))
                program.share_state(first_of.setdefault(name, program))
                for wanted, option, tensors, own in (
                    (options.import_enabled, "import_enabled", partition.graph.inputs, self._graph.inputs),
                    (options.export_enabled, "export_enabled", partition.graph.outputs, self._graph.outputs),
                ):
                    if wanted and program.copies and not set(tensors).isdisjoint(own):
                        raise InputError(
                            f"{name} can't use the caller's arrays in place: {program.copies}. Turn {option} off."
                        )
                programs.append((partition, program))
            undo.pop_all()
        return programs

    @property
    def profile(self) -> Profile | None:
        """The timings of every inference so far, with `profiling_enabled`."""
        return self._timing.complete() if self._options.profiling_enabled else None

    @property
    def delegated(self) -> list[Layer] | None:
        """The layers that a delegate took, or None if there is no delegate."""
        told = [(partition, program.placement) for partition, program in self._programs if program.placement]
        taken = [
            layer
            for partition, placement in told
            for layer in partition.graph.operations
            if placement.ran_on.get(layer.name) == placement.first
        ]
        return taken if told else None

    @property
    def placement(self) -> Placement | None:
        return joined([program.placement for _, program in self._programs])

    @property
    def integer_kernels(self) -> int | None:
        counts = [program.integer_kernels for _, program in self._programs if program.integer_kernels is not None]
        return sum(counts) if counts else None

    @property
    def precision(self) -> str | None:
        return next((program.precision for _, program in self._programs if program.precision), None)

    def surviving(self) -> set[str] | None:
        """The names of the tensors that can be tapped without changing any kernel, or None if a runtime can't tell."""
        names: set[str] = set()
        for _, program in self._programs:
            if (own := program.surviving()) is None:
                return None
            names |= own
        return names

    def spill_above(self, size: int) -> None:
        """Let results of more than `size` bytes in all come as read-only views of a mapped temporary file."""
        for _, program in self._programs:
            program.spill_above = size

    def on_debug(self, callback: Callback | None, *, also_print: bool = False) -> None:
        """Have `callback(guid, slot, array)` called for each tap, instead of printing its record."""
        self._debug.callback, self._debug.prints = callback, also_print or callback is None

    def run(self, inputs: Mapping[str, Any], outputs: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """One inference. Results go into the arrays in `outputs`, where there are any.

        A real runtime's output that is a map, a sequence or text is an empty array of objects.
        """
        return self._infer(inputs, outputs or {}, recorded=True)

    def warm_up(self, inputs: Mapping[str, Any]) -> None:
        """An inference that leaves no record, dump or timing."""
        self._infer(inputs, {}, recorded=False)

    def _infer(self, inputs: Mapping[str, Any], outputs: Mapping[str, Array], recorded: bool) -> dict[str, Array]:
        if not self._programs and self._graph.operations:
            raise InputError(
                "This network has been closed. Load it again, and run it inside the runtime's `with` block."
            )
        began = time.perf_counter()
        values = bind_inputs(self._graph, inputs, self._options, self._may_alias)
        bound_inputs = time.perf_counter()
        targets, named = bind_outputs(self._outputs, outputs, self._options), self._outputs
        exported = {named[name]: array for name, array in targets.items() if self._options.export_enabled}
        self._warn_of_copies([*(values.values() if self._options.import_enabled else ()), *exported.values()])
        bound_outputs = time.perf_counter()
        if recorded and self._folder:
            self._folder.request(list(values.values()))
        self._emit(self._input_taps if recorded else [], values)
        self.seconds, starts = 0.0, []
        for (partition, program), (reads, writes) in zip(self._programs, self._ends, strict=True):
            starts.append(time.perf_counter())
            results = program.run([values[tensor] for tensor in reads], [exported.get(tensor) for tensor in writes])
            values.update(zip(writes, results, strict=True))
            self.seconds += program.seconds
            self._emit(partition.taps if recorded else [], values)
        found = {name: values[tensor] if tensor.constant is None else tensor.data for name, tensor in named.items()}
        results_by_name: dict[str, Any] = found | {name: _filled(outputs[name], found[name], name) for name in targets}
        if not recorded:
            self._timing.skip()
        elif self._folder or self._options.profiling_enabled:
            self._timing.add(began, bound_inputs, bound_outputs, starts)
        if recorded and self._folder:
            self._folder.result(list(results_by_name.values()), self._timing.profile)
        return results_by_name

    def _emit(self, taps: list[Tensor], values: Mapping[Tensor, Array]) -> None:
        for tensor in taps:
            layer = self._producers[tensor]
            self._debug.emit(layer, layer.outputs.index(tensor), values[tensor])

    def _warn_of_copies(self, arrays: list[Array]) -> None:
        for partition, program in self._programs if arrays else ():
            if any(array.ctypes.data % program.alignment for array in arrays):
                message = (
                    f"{partition.backend} copies arrays that don't start at a multiple of {program.alignment} bytes."
                )
                warnings.warn(message, LayertapWarning, stacklevel=4)

    def reset(self) -> None:
        """Forget all state: variables and recurrent layers start afresh."""
        for _, program in self._programs:
            program.reset()

    def close(self) -> None:
        if self._folder and self._programs and self._timing.profile.inference.seconds:
            self._folder.profile(self._timing.complete())
        while self._programs:
            with contextlib.suppress(RuntimeFailure, LinkError):
                self._programs.pop()[1].close()
        self._on_close(self)


def _filled(target: Array, result: Any, name: str) -> Array:
    if target.size != result.size:
        raise InputError(
            f"Output {name!r} came out with shape {list(result.shape)}, but its array has {list(target.shape)}."
        )
    if result.ctypes.data != target.ctypes.data:
        target[...] = result.reshape(target.shape)
    return target
