"""How a backend's file describes it to the catalogue."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

from .adapter import Adapter


@dataclass(frozen=True)
class Alternative:
    """Another way to run a model, under which a fault may be gone."""

    #: Backend options, on top of the user's; or with `backend`, that one's.
    pairs: tuple[tuple[str, str], ...] = ()
    backend: str | None = None
    #: The same in a program that uses the runtime itself.
    code: str | None = None
    #: Whether it leaves out optimizer passes, so that one of those is to blame.
    skips_passes: bool = False
    #: Whether it changes so little that all that it cures is one fault.
    is_narrow: bool = False

    @property
    def options(self) -> dict[str, str]:
        return dict(self.pairs)

    @property
    def flags(self) -> str:
        """As on layertap's command line."""
        return " ".join(
            [*[f"-b {self.backend}"] * bool(self.backend), *(f"--backend-option {k}={v}" for k, v in self.pairs)]
        )


@dataclass(frozen=True)
class Internals:
    """What only our own backends say of themselves. It is not public."""

    #: Its place in lists. Backends without one come last, by name.
    rank: int = 1000
    #: For a backend with no adapter: makes the `Backend`, given the time limit and `--remote`.
    open: Callable[[float, str | None], Any] | None = None
    #: A module, and the interpreter to use if this one lacks it.
    system_python: tuple[str, str] | None = None
    #: Whether it reads Circle, ONE's variant of TFLite.
    reads_circle: bool = False
    #: Rewrites a quantized ONNX graph so that taps leave the runtime's kernels alone, as `keep_integer_kernels` does.
    protect_kernels: Callable[[Any], tuple[Any, dict[int, Any]]] | None = None
    #: From a graph and its adapter's `optimized_model`, the names of the tensors that can be tapped at no harm.
    survivors: Callable[[Any, bytes], set[str]] | None = None
    #: Its options for the pieces of a large, fully tapped ONNX model. None if it must get the model whole.
    piece_options: dict[str, str] | None = None
    #: Whether it maps the weights that lie beside an ONNX file, so that a file suits it better than bytes.
    maps_weights: bool = False
    #: Whether it works out the shapes of added ONNX outputs by itself.
    infers_shapes: bool = False
    #: Whether its adapter needs `facts["layers"]` to time them; and, from its options, whether it does to place them.
    times_by_name: bool = False
    tells_by_name: Callable[[dict[str, str]], bool] | None = None
    #: From an nnpackage's settings, the options that apply them. None if they are not for this runtime.
    package_options: Callable[[dict[str, str]], dict[str, str]] | None = None
    #: Whether it is asked only when it is named, as it needs an option or a device.
    only_by_name: bool = False
    #: The options that make its integer kernels exact on any CPU, so that a loss is the quantization's alone.
    exact_options: dict[str, str] | None = None
    #: Whether it is fastest on uint8 activations, so that `quant` should turn int8 ones into those.
    prefers_unsigned: bool = False
    #: From the user's options, the other ways to run that are worth a try, with the one that changes least first.
    alternatives: Callable[[dict[str, str]], list[Alternative]] | None = None
    #: From the user's options and some optimizer passes, the way to run without those.
    without_passes: Callable[[dict[str, str], list[str]], Alternative] | None = None
    #: The passes that its adapter's `passes` can't tell of.
    hidden_passes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Entry:
    name: str
    summary: str
    #: Runs a model in the worker.
    adapter: type[Adapter] | None = None
    #: From the backend options to lines of a script that define `run(path, inputs)` with the runtime alone.
    reproducer: Callable[[dict[str, str]], str] | None = None
    #: The runtime's package, and how to get it.
    package: str = ""
    install: str = ""
    formats: tuple[str, ...] = ("tflite",)
    #: Whether inputs may have other shapes than the file declares.
    resizes: bool = True
    #: Whether the runtime reads a model only from a file.
    needs_file: bool = False
    internals: Internals = Internals()
