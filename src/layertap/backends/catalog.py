"""The backends by name."""

from collections.abc import Sequence
from dataclasses import dataclass

from layertap.backends.base import Backend
from layertap.base.errors import InputError

DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True)
class Entry:
    name: str
    summary: str
    #: The module in the worker folder; None for a backend that needs no worker.
    adapter: str | None = None
    package: str = "layertap"
    install: str = ""
    #: Whether inputs may have other shapes than the file declares.
    resizes: bool = True
    #: Whether the runtime reads a model only from a file.
    needs_file: bool = False
    formats: tuple[str, ...] = ("tflite",)
    #: A module, and the interpreter to use if this one lacks it.
    system_python: tuple[str, str] | None = None


_LITERT = ("litert", "ai-edge-litert", "pip install ai-edge-litert")
CATALOG = {
    entry.name: entry
    for entry in (
        Entry("reference", "layertap's exact arithmetic", formats=("tflite", "onnx")),
        Entry("litert-ref", "LiteRT's reference kernels", *_LITERT),
        Entry("litert", "LiteRT's optimized kernels, no delegate", *_LITERT),
        Entry("xnnpack", "LiteRT with its default delegate", *_LITERT),
        Entry("tflm", "TFLite Micro", "tflm", "tflite-micro", 'pip install ".[micro]" in the clone', resizes=False),
        Entry(
            "armnn",
            "Arm NN",
            "armnn",
            "pyarmnn",
            "apt install python3-pyarmnn libarmnn-cpuref-backend22",
            resizes=False,
            needs_file=True,
            system_python=("pyarmnn", "/usr/bin/python3"),
        ),
        Entry(
            "onert",
            "Samsung ONE's runtime",
            "onert",
            "onert",
            'pip install ".[one]" in the clone',
            resizes=False,
            needs_file=True,
        ),
        Entry(
            "onnxruntime",
            "ONNX Runtime",
            "onnxruntime",
            "onnxruntime",
            'pip install ".[onnx]" in the clone',
            formats=("onnx",),
        ),
        Entry(
            "openvino",
            "OpenVINO",
            "openvino",
            "openvino",
            'pip install ".[openvino]" in the clone',
            needs_file=True,
            formats=("tflite", "onnx"),
        ),
        Entry("command", "A program of yours, such as a script around adb", formats=("tflite", "onnx"), resizes=False),
    )
}


def entry(name: str) -> Entry:
    if name not in CATALOG:
        raise InputError(f"There is no backend {name!r}. Choose one of: {', '.join(CATALOG)}.")
    return CATALOG[name]


def readers(format: str) -> list[str]:
    return [name for name, each in CATALOG.items() if format in each.formats]


def require_reader(names: Sequence[str], format: str) -> None:
    if not any(format in entry(name).formats for name in names):
        raise InputError(
            f"{', '.join(names)} can't read a model in the {format} format. Choose from: {', '.join(readers(format))}."
        )


def open_backend(
    name: str, python: str | None = None, timeout: float = DEFAULT_TIMEOUT, isolate: bool = True
) -> Backend:
    """A real runtime's worker starts at once, and imports the runtime while the caller goes on."""
    if name == "command":
        from layertap.backends.command import Command

        return Command(timeout)
    if entry(name).adapter is None:
        from layertap.backends.reference import Reference

        return Reference()
    from layertap.backends.real import RealBackend

    return RealBackend(entry(name), python, timeout, isolate)
