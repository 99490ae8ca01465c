"""TensorFlow Lite for Microcontrollers."""

from __future__ import annotations

from typing import Any

from layertap.backends.plugin import Adapter, Entry
from layertap.backends.worker.entry import Internals

# The arena is reserved, but its pages cost nothing until they are used.
_SPARE_ARENA = 2**26

_REPRODUCER = """\
from tflite_micro import runtime


def run(path, inputs):
    model = runtime.Interpreter.from_file(path, arena_size={arena})
    for position, values in enumerate(inputs):
        model.set_input(values, position)
    model.invoke()
    return [model.get_output(position) for position in range(len(OUTPUTS))]
"""


class Micro(Adapter):
    @staticmethod
    def version() -> str:
        import tflite_micro
        from tflite_micro import runtime  # noqa: F401

        return str(tflite_micro.__version__)

    def load(self) -> None:
        ample = min(2 * self.facts["activation_bytes"] + _SPARE_ARENA, 2**31 - 1)
        self.arena = self.whole_number("arena_size", ample)
        self.refuse_other_options("arena_size")
        self.reset()

    def reset(self) -> None:
        from tflite_micro import runtime

        load = runtime.Interpreter.from_file if isinstance(self.model, str) else runtime.Interpreter.from_bytes
        self.interpreter = load(self.model, arena_size=self.arena)

    def run(self, inputs: list[Any]) -> list[Any]:
        for position, values in enumerate(inputs):
            self.interpreter.set_input(values, position)
        self.interpreter.invoke()
        return [self.interpreter.get_output(position) for position in range(len(self.facts["outputs"]))]


def reproducer(options: dict[str, str]) -> str:
    return _REPRODUCER.format(arena=int(options.get("arena_size", 2**28)))


ENTRY = Entry(
    name="tflm",
    summary="TFLite Micro",
    adapter=Micro,
    reproducer=reproducer,
    package="tflite-micro",
    install='pip install ".[micro]" in the clone',
    resizes=False,
    internals=Internals(rank=40),
)
