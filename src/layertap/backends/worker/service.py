"""The requests that a backend can make of an adapter. They are the same in a worker and in the caller's process."""

from __future__ import annotations

import platform
import time
from typing import Any, Callable, Sequence

from . import spill
from .adapter import Adapter, BadOption, Refusal


class Service:
    alive = True

    def __init__(self, find_adapter: Callable[[], type[Adapter]]) -> None:
        self.models: dict[int, Adapter] = {}
        self._find_adapter = find_adapter
        self._version: str | None = None

    def start(self) -> dict[str, Any] | None:
        """Import the runtime, unless that is done. If it can't be, returns the reply that says why."""
        if self._version is None:
            try:
                self._adapter = self._find_adapter()
                self._version = str(self._adapter.version())
            except (ImportError, OSError) as error:
                return {"error": "missing", "reason": str(error)}
            except Exception as error:  # A broken install fails in any way.
                return _refusal(error)
        return None

    def close(self) -> None:
        self.models.clear()

    def answer(self, request: dict[str, Any], arrays: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
        failure = self.start()
        if failure:
            return failure, []
        try:
            return self._act(request, list(arrays))
        except BadOption as error:
            return {"error": "option", "reason": str(error)}, []
        except Exception as error:  # A runtime refuses with whatever it likes.
            return _refusal(error), []

    def _act(self, request: dict[str, Any], arrays: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        action = request["action"]
        if action == "version":
            return {"version": self._version, "cpu": platform.machine()}, []
        handle = request["handle"]
        if action == "load":
            options, facts = request["options"], request["facts"]
            new = self._adapter.chosen(options, facts)(request["path"] or arrays[0], options, facts)
            new.load()
            self.models[handle] = new
            return {
                "placement": new.placement(),
                "in_place": new.in_place,
                "alignment": new.alignment,
                "times_late": new.times_late,
                "precision": new.precision(),
                "integer_kernels": new.integer_kernels(),
            }, []
        if action == "run":
            reply, outputs = _run(self.models[handle], arrays, request.get("targets"))
            if "spill" in request and sum(values.nbytes for values in outputs) > request["spill_above"]:
                try:
                    return {**reply, "spilled": spill.write(request["spill"], outputs)}, []
                except OSError as error:
                    return {"error": "disk", "reason": error.strerror or str(error)}, []
            return reply, outputs
        if action == "optimized_model":
            content = self.models[handle].optimized_model(request["scratch"])
            return {}, [] if content is None else [content]
        if action == "passes":
            return {"passes": self.models[handle].passes()}, []
        if action == "late_layer_seconds":
            return {"seconds": self.models[handle].late_layer_seconds()}, []
        if action == "reset":
            self.models[handle].reset()
        else:
            self.models.pop(handle, None)
        return {}, []


def _run(model: Any, inputs: list[Any], targets: list[Any] | None) -> tuple[dict[str, Any], list[Any]]:
    began = time.perf_counter()
    outputs = list(model.run(inputs) if targets is None else model.run_into(inputs, targets))
    seconds = time.perf_counter() - began
    wanted = len(model.facts["outputs"])
    if len(outputs) != wanted:
        raise ValueError(f"it gave {len(outputs)} outputs, but the model has {wanted}")
    absent = [position for position, values in enumerate(outputs) if values is None]
    arrays = [values for values in outputs if values is not None]
    if any(not hasattr(values, "dtype") or values.dtype.kind in "OSU" for values in arrays):
        raise TypeError("layertap can't carry an output that is not numeric")
    return {"seconds": seconds, "layer_seconds": model.layer_seconds(), "absent": absent}, arrays


def _refusal(error: Exception) -> dict[str, Any]:
    reason = str(error).strip() or type(error).__name__
    return {"error": "refused", "reason": reason, "is_whole": isinstance(error, Refusal)}
