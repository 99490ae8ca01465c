"""Timings, as Arm NN's profiler writes them and as a trace that Perfetto opens."""

import itertools
import json
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass
class Span:
    """Something that was timed once in each inference. Times are in seconds."""

    name: str
    #: A partition stands for all its layers, where its runtime doesn't time them one by one.
    kind: Literal["layer", "partition", "stage"] = "stage"
    backend: str = ""
    operator: str = ""
    guid: int | None = None
    starts: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def add(self, start: float, seconds: float) -> None:
        self.starts.append(start)
        self.seconds.append(seconds)


@dataclass
class Profile:
    spans: list[Span] = field(default_factory=list)
    inference: Span = field(default_factory=lambda: Span("inference_measurements"))
    inputs: Span = field(default_factory=lambda: Span("PrepareInputs"))
    outputs: Span = field(default_factory=lambda: Span("PrepareOutputs"))
    execute: Span = field(default_factory=lambda: Span("Execute"))

    def armnn_json(self) -> str:
        numbers = itertools.count(1)

        def event(span: Span, *children: Span) -> dict[str, Any]:
            number = next(numbers)
            stops = [start + seconds for start, seconds in zip(span.starts, span.seconds, strict=True)]
            body: dict[str, Any] = {"type": "Event", **({} if span.guid is None else {"GUID": str(span.guid)})}
            for label, values in (("", span.seconds), (" (Start)", span.starts), (" (Stop)", stops)):
                raw = [round(value * 1e6, 3) for value in values]
                body[f"Wall clock time{label}_#{number}"] = {"type": "Measurement", "raw": raw, "unit": "us"}
            for child in children:
                body |= event(child, *(self.spans if child is self.execute else ()))
            name = span.name if span.kind == "stage" else f"{span.backend}_{span.name}_Workload_Execute"
            return {f"{name}_#{number}": body}

        return json.dumps({"ArmNN": event(self.inference, self.inputs, self.outputs, self.execute)}, indent="\t") + "\n"

    def trace_json(self) -> str:
        origin = min(self.inference.starts, default=0.0)
        events = [
            {
                "name": span.name,
                "cat": span.kind,
                "ph": "X",
                "ts": (start - origin) * 1e6,
                "dur": seconds * 1e6,
                "pid": 1,
                "tid": 1,
            }
            | {"args": {"backend": span.backend, "operator": span.operator}}
            for span in (self.inference, *self.spans)
            for start, seconds in zip(span.starts, span.seconds, strict=True)
        ]
        return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}) + "\n"
