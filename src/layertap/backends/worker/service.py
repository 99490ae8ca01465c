"""The requests that a backend can make of an adapter. They are the same in a worker and in the caller's process."""

from __future__ import annotations

import contextlib
import time
from typing import Any, Sequence

from .adapter import BadOption, BaseModel, find


class Service:
    def __init__(self, adapter: str) -> None:
        self.adapter = adapter
        self.models: dict[int, BaseModel] = {}

    def warm_up(self) -> None:
        """Import the runtime while the caller is still busy. If it fails, the first request says why."""
        with contextlib.suppress(Exception):
            find(self.adapter)

    def answer(self, request: dict[str, Any], arrays: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
        try:
            module = find(self.adapter)
        except (ImportError, OSError) as error:
            return {"error": "missing", "reason": str(error)}, []
        try:
            return self._act(module, request, list(arrays))
        except BadOption as error:
            return {"error": "option", "reason": str(error)}, []
        except Exception as error:  # A runtime refuses with whatever it likes.
            return {"error": "refused", "reason": str(error).strip() or type(error).__name__}, []

    def _act(self, module: Any, request: dict[str, Any], arrays: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        action = request["action"]
        if action == "version":
            return {"version": module.version()}, []
        handle = request["handle"]
        if action == "load":
            new = self.models[handle] = module.Model(request["path"] or arrays[0], request["options"], request["facts"])
            return {
                "delegated": new.delegated(),
                "in_place": new.in_place,
                "precision": new.precision(),
                "integer_kernels": new.integer_kernels(),
            }, []
        if action == "run":
            model: Any = self.models[handle]
            began = time.perf_counter()
            outputs = model.run_into(arrays, request["targets"]) if "targets" in request else model.run(arrays)
            seconds = time.perf_counter() - began
            if any(each.dtype.kind in "OSU" for each in outputs):
                raise TypeError("layertap can't carry an output that is not numeric")
            return {"seconds": seconds, "layer_seconds": model.layer_seconds()}, outputs
        if action == "reset":
            self.models[handle].reset()
        elif action == "time_layers":
            self.models[handle].time_layers()
        else:
            self.models.pop(handle, None)
        return {}, []
