"""OpenCV's dnn module as a backend. Copy this folder to add a runtime of your own; docs/backends.md explains each part.

pip install ./examples/opencv-backend
layertap check model.onnx -b opencv
"""

from __future__ import annotations

from typing import Any

from layertap.backends.plugin import Adapter, Entry

SCRIPT = """\
import cv2


def run(path, inputs):
    net = cv2.dnn.readNetFromONNX(path)
    for name, values in zip(INPUTS, inputs):
        net.setInput(values, name)
    return net.forward(OUTPUTS)
"""


class OpenCV(Adapter):
    @staticmethod
    def version() -> str:
        import cv2

        return cv2.__version__

    def load(self) -> None:
        import cv2

        cv2.setNumThreads(self.whole_number("num_threads", 1))
        self.refuse_other_options("num_threads")
        self.net = cv2.dnn.readNetFromONNX(self.model)

    def run(self, inputs: list[Any]) -> list[Any]:
        for tensor, values in zip(self.facts["inputs"], inputs):
            self.net.setInput(values, tensor["name"])
        # It gives every output or none.
        return list(self.net.forward([tensor["name"] for tensor in self.facts["outputs"]]))

    def reset(self) -> None:
        """An ONNX model has no state."""


def reproducer(options: dict[str, str]) -> str:
    return SCRIPT


ENTRY = Entry(
    name="opencv",
    summary="OpenCV's dnn module",
    adapter=OpenCV,
    reproducer=reproducer,
    package="opencv-python-headless",
    install="pip install opencv-python-headless",
    formats=("onnx",),
    needs_file=True,
)
