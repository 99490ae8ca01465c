"""TensorFlow Lite for Microcontrollers."""

from __future__ import annotations

from typing import Any

import tflite_micro
from tflite_micro import runtime

from .adapter import BaseModel

# The arena is reserved, but its pages cost nothing until they are used.
_SPARE_ARENA = 2**26


def version() -> str:
    return str(tflite_micro.__version__)


class Model(BaseModel):
    def __init__(self, model: str | bytes, options: dict[str, str], facts: dict[str, Any]) -> None:
        super().__init__(model, options, facts)
        self.arena = self.whole_number("arena_size", min(2 * facts["activation_bytes"] + _SPARE_ARENA, 2**31 - 1))
        self.refuse_other_options("arena_size")
        self.reset()

    def reset(self) -> None:
        load = runtime.Interpreter.from_file if isinstance(self.model, str) else runtime.Interpreter.from_bytes
        self.interpreter = load(self.model, arena_size=self.arena)

    def run(self, inputs: list[Any]) -> list[Any]:
        for position, values in enumerate(inputs):
            self.interpreter.set_input(values, position)
        self.interpreter.invoke()
        return [self.interpreter.get_output(position) for position in range(len(self.facts["outputs"]))]
