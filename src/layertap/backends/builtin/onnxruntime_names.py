"""From ONNX Runtime's names for its optimized nodes back to layers, for who ran each and for how long."""

from __future__ import annotations

import itertools
import re
from typing import Any

# What its passes put around a name, as in `fused n13`, `n0_token_1` and `t2_nchwc`.
_PREFIX = re.compile(r"^fused ")
_SUFFIX_STARTS = re.compile(r"[_/ ]")
_MOST_FUSED = 6


class Names:
    def __init__(self, layers: list[dict[str, Any]]) -> None:
        self._layers, self._count = layers, len(layers)
        self._makers = {name: position for position, layer in enumerate(layers) for name in layer["outputs"]}
        self._positions = {**self._makers, **{layer["name"]: position for position, layer in enumerate(layers)}}

    def position(self, node: str) -> int | None:
        """The layer with the longest name, or output's name, that the node's starts with."""
        for name in (node, _PREFIX.sub("", node)):
            ends = [found.start() for found in _SUFFIX_STARTS.finditer(name)] + [len(name)]
            for end in reversed(ends):
                if end and name[:end] in self._positions:
                    return self._positions[name[:end]]
        return None

    def _main_layer(self, named: int, operator: str) -> int:
        """A fused node may be named after its last tensor, though its time is that of the convolution before."""
        reached = [named]
        for position in itertools.islice(reached, _MOST_FUSED):
            layer = self._layers[position]
            if layer["operator"] in operator:
                return position
            reached += sorted((self._makers[name] for name in layer["inputs"] if name in self._makers), reverse=True)
        return named

    def ran_on(self, assigned: list[tuple[str, str]]) -> list[str | None]:
        """A layer's own node counts before those that a pass made from it, such as a cast beside it."""
        found: list[str | None] = [None] * self._count
        for provider, node in sorted(assigned, key=lambda each: re.sub(r"_token_\d+$", "", each[1]) in self._positions):
            position = self.position(node)
            if position is not None:
                found[position] = provider
        return found

    def seconds(self, events: list[dict[str, Any]]) -> list[list[float] | None]:
        """For each inference in a profile, the time of each layer. A run's own event comes after its nodes'."""
        runs: list[list[float] | None] = []
        nodes: list[dict[str, Any]] = []
        for event in events:
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                nodes.append(event)
            elif event["name"] == "model_run":
                runs.append(self._of_one_run(nodes))
                nodes = []
        return runs

    def _of_one_run(self, nodes: list[dict[str, Any]]) -> list[float] | None:
        """A node that a pass added, such as a change of layout, counts for the layer before it.

        None if most of the time is in such nodes, as when a provider compiles its whole share into one.
        """
        seconds, unnamed = [0.0] * self._count, 0.0
        position, busy_until = 0, -1
        for node in sorted(nodes, key=lambda node: (node["ts"], -node["dur"])):
            if node["ts"] + node["dur"] <= busy_until and node["ts"] < busy_until:
                continue  # It is inside an If or a Loop, whose time holds it.
            busy_until = node["ts"] + node["dur"]
            own = self.position(node["name"][: -len("_kernel_time")])
            position = position if own is None else self._main_layer(own, node["args"].get("op_name", ""))
            seconds[position] += node["dur"] / 1e6
            unnamed += node["dur"] / 1e6 if own is None else 0.0
        return seconds if unnamed <= 0.9 * sum(seconds) else None
