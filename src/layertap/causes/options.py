"""Mistakes in a layer's options and settings, and mistaking it for another operator."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.causes.catalogue import family, rare_family
from layertap.causes.roles import role
from layertap.causes.trial import ACTIVATION, Mistakes, Trial
from layertap.dialects.alternatives import AXIS_PAIRS, SIBLINGS, choices, defaults
from layertap.dialects.onnx_qdq import group_of
from layertap.reference.tables import table

#: The last opsets before operators changed their meaning.
_OLD_OPSETS = (10, 12, 17)
_NORMALIZATIONS = ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "Softmax", "LogSoftmax", "Hardmax")
_LONGEST_SETTING = 16


@family(rank=40)
def of_options(trial: Trial) -> Mistakes:
    layer = trial.layer
    usual, rank = defaults(layer), max((np.ndim(each) for each in trial.real if each is not None), default=0)
    kernel = table(layer.format).find(layer)
    implied = dict(getattr(kernel.function, "__kwdefaults__", None) or {}) if kernel else {}
    for name, value in (implied | layer.options).items():
        if name in layer.options and value != (usual | implied).get(name):
            rest = {key: each for key, each in layer.options.items() if key != name}
            words = f"skips the fused activation {value}" if name == ACTIVATION else f"ignores {name}={_shown(value)}"
            yield words, trial.run(options=usual | rest)
        for other in _others(layer.format, name, value, rank):
            if other != value and (name not in layer.options or other != (usual | implied).get(name)):
                words = f"uses {name}={_shown(other)} instead of {_shown(value)}"
                yield words, trial.with_options(**{name: other})
    for first, second in AXIS_PAIRS:
        if first in layer.options and (a := layer.options[first]) != (
            b := layer.options.get(second, layer.options[first])
        ):
            yield f"swaps {first} and {second}", trial.with_options(**{first: b, second: a})
            yield f"uses {first} for {second} too", trial.with_options(**{second: a})
            yield f"uses {second} for {first} too", trial.with_options(**{first: b})
        if layer.options.get(first, 0) != usual.get(first, 0) and layer.options.get(second) != usual.get(second):
            yield (
                f"ignores {first} and {second}",
                trial.with_options(**{key: usual.get(key, 0) for key in (first, second)}),
            )
    if (name := layer.options.get(ACTIVATION, "NONE")) != "NONE" and trial.output.quantization:
        early = trial.before_activation(lambda y: trial.output.real(trial.output.stored(y)))
        yield f"quantizes its result before the fused activation {name}", early
    for opset in _OLD_OPSETS if kernel and "opset" in kernel.keywords() else ():
        yield f"follows opset {opset} or older", trial.run(version=opset) if opset < layer.version else None
    if layer.operator in _NORMALIZATIONS and layer.format == "onnx" and layer.version < 13:
        along_one = trial.run(version=13, options={"axis": 1} | layer.options)
        yield "works along its axis alone, as from opset 13, and not along the later ones too", along_one
    if (group := group_of(layer)) and len(group.tail) > 1:
        bare = replace(group, tail=group.tail[-1:])
        yield f"skips the fused activation {group.tail[0].operator}", trial.run(source=bare)


@family(rank=41)
def of_implied_axes(trial: Trial) -> Mistakes:
    """TFLite normalizes along the last axis, and has no option for it."""
    if trial.layer.operator not in _NORMALIZATIONS or trial.layer.format == "onnx":
        return
    x = np.asarray(trial.real[0])
    for axis in (each for each in range(x.ndim - 1) if x.shape[each] > 1):
        if moved := trial.compute({0: x.swapaxes(axis, -1)}):
            yield f"works along axis {axis} instead of the last", trial.giving(moved.value.swapaxes(axis, -1))


@rare_family(rank=4)
def of_lone_values(trial: Trial) -> Mistakes:
    """Along an axis of one element, a softmax gives 1 for everything. Nothing else makes it do that."""
    x = trial.real[0] if trial.real else None
    if trial.layer.operator.lower() == "softmax" and x is not None and x.size > 1:
        yield "works along an axis of one element, so every share is 1", trial.giving(np.ones(x.shape))


def _others(format: str, name: str, value: Any, rank: int) -> Iterator[Any]:
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, str):
        yield from choices(format, name, value)
    elif isinstance(value, int) and "axis" in name:
        yield from (axis for axis in range(rank) if (axis - value) % rank)
    elif isinstance(value, int) and format == "onnx" and value in (0, 1):
        yield 1 - value
    elif isinstance(value, float):
        yield from (0.0, 1.0, *[-0.5] * (name == "cubic_coeff_a"))
    elif isinstance(value, tuple) and len(value) > 1 and name != "pads":
        yield from dict.fromkeys((value[::-1], value[:1] * len(value), *_inverse(value)))


def _inverse(order: tuple[Any, ...]) -> list[tuple[int, ...]]:
    return [tuple(np.argsort(order).tolist())] if sorted(order) == list(range(len(order))) else []


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(list(value) if isinstance(value, tuple) else value)[:60]


@family(rank=140)
def of_settings(trial: Trial) -> Mistakes:
    """Axes, orders and amounts that come as constant operands."""
    rank = max((real.ndim for _, _, real in trial.numbers()), default=0)
    for slot, (tensor, real) in enumerate(zip(trial.operands, trial.real, strict=True)):
        if not tensor or real is None or not trial.is_fixed(tensor):
            continue
        if real.dtype.kind != "f":
            yield f"ignores {role(trial, slot)}", trial.run({slot: None})
        if real.dtype.kind != "i" or not 0 < real.size <= _LONGEST_SETTING:
            continue
        others = [np.flip(real, axis) for axis in range(real.ndim)]
        others += [np.reshape(each, real.shape) for each in _inverse(tuple(real.ravel().tolist()))]
        if real.size == 1 and -rank <= real.item() < rank:
            others += [np.full_like(real, axis) for axis in range(rank) if (axis - real.item()) % rank]
        for other in (each for each in others if not np.array_equal(each, real)):
            yield f"uses {other.tolist()} instead of {real.tolist()} for input {slot}", trial.run({slot: other})


@family(rank=160)
def of_operator(trial: Trial) -> Mistakes:
    operator = trial.layer.operator
    for other in (name for names in SIBLINGS if operator in names for name in names if name != operator):
        usual = defaults(trial.layer.copy(operator=other))
        kept = {key: each for key, each in trial.layer.options.items() if key in usual or trial.layer.format == "onnx"}
        yield f"computes {other} instead", trial.run(operator=other, options=usual | kept)
