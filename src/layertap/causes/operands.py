"""Mistakes in how a layer reads its operands: which ones, and in what order."""

import itertools
from collections.abc import Iterator

import numpy as np

from layertap.causes.catalogue import family
from layertap.causes.roles import of, role, slots
from layertap.causes.trial import Mistakes, Trial
from layertap.graph import Array

_IMAGE_LAYOUTS = {(0, 3, 1, 2): "channels-first", (0, 2, 3, 1): "channels-last"}
#: Of a variance, of GELU's cube, and of a root.
_USUAL_EXPONENTS = (2.0, 3.0, 0.5)


@family(rank=80)
def of_parameters(trial: Trial) -> Mistakes:
    bias = (slots(trial) or (0, None))[1]
    for slot, tensor, real in trial.numbers():
        name = role(trial, slot)
        if slot == bias:
            yield "skips the bias", trial.run({slot: real * 0})
            yield "adds the bias twice", trial.run({slot: real * 2})
        elif len(trial.real) > 1:
            # Left out, it takes its default; or it is neutral to a sum, or to a product.
            for neutral in (None, np.zeros_like(real), np.ones_like(real)) if not slots(trial) else ():
                yield f"ignores {name}", trial.run({slot: neutral})
        long = [axis for axis, size in enumerate(real.shape) if size > 1]
        if len(long) == 1 and (len(trial.real) > 1 or trial.is_fixed(tensor)):
            yield f"uses {of(name)} first value for every channel", trial.run({slot: np.full_like(real, real.flat[0])})
        for axis in long if len(long) > 1 else ():
            first = np.broadcast_to(np.take(real, [0], axis), real.shape)
            yield f"repeats {of(name)} first slice along axis {axis}", trial.run({slot: first})


@family(rank=85)
def of_exponents(trial: Trial) -> Mistakes:
    """A fusion may take a formula for one that it knows, without looking at the exponent."""
    if trial.layer.operator.lower() != "pow" or (own := trial.real[1]) is None or own.size != 1:
        return
    for usual in (each for each in _USUAL_EXPONENTS if each != own.item()):
        yield f"uses the exponent {usual:g} instead of {own.item():g}", trial.run({1: np.full(own.shape, usual)})


@family(rank=130)
def of_order(trial: Trial) -> Mistakes:
    found = [(slot, real) for slot, _, real in trial.numbers()]
    for (a, first), (b, second) in itertools.combinations(found[:4], 2):
        if len(found) == 2 or first.shape == second.shape:
            yield (
                "swaps its operands" if len(found) == 2 else f"swaps inputs {a} and {b}",
                trial.run({a: second, b: first}),
            )
    if len(found) > 3:
        backwards = {slot: real for (slot, _), (_, real) in zip(found, found[::-1], strict=True)}
        yield "takes its inputs in reverse order", trial.run(backwards)


@family(rank=30)
def of_transposition(trial: Trial) -> Mistakes:
    if trial.layer.operator.lower() == "transpose":
        same_order = np.reshape(np.asarray(trial.real[0]), np.shape(trial.exact.value))
        yield "only reshapes, so the transposition is lost", trial.giving(same_order)


@family(rank=150)
def of_layout(trial: Trial) -> Mistakes:
    if trial.layer.operator.lower() == "transpose":
        return
    exact = np.asarray(trial.exact.value)
    for slot, tensor, real in itertools.islice(trial.numbers(), 3):
        name = role(trial, slot)
        for words, other in _layouts(real, every=trial.is_fixed(tensor)):
            yield f"reads {name} {words}", trial.run({slot: other})
        if name == "the weights" and real.ndim > 2:
            space = range(2, real.ndim) if trial.layer.format == "onnx" else range(1, real.ndim - 1)
            yield "mirrors the kernel", trial.run({slot: np.flip(real, tuple(space))})
    for words, other in _layouts(exact, every=False, written=True):
        yield f"writes its output {words}", trial.giving(other)


def _layouts(values: Array, every: bool, written: bool = False) -> Iterator[tuple[str, Array]]:
    """The same memory, taken to hold the axes in another order. Orders that move nothing new are left out."""
    rank, axes = values.ndim, list(range(values.ndim))
    if rank < 2:
        return
    orders = [*_IMAGE_LAYOUTS] * (rank == 4) + [(*axes[:-2], rank - 1, rank - 2)] + [(0, 2, 1, 3)] * (rank == 4)
    orders += itertools.permutations(axes) if every and rank <= 4 else ()
    tried = {tuple(axis for axis in axes if values.shape[axis] > 1)}
    for order in orders:
        if (moved := tuple(axis for axis in order if values.shape[axis] > 1)) in tried:
            continue
        tried.add(moved)
        words = "transposed" if rank == 2 else f"with its axes in the order {list(order)}"
        words = f"as {_IMAGE_LAYOUTS[order]}" if order in _IMAGE_LAYOUTS and not every else words
        shape = [values.shape[axis] for axis in order]
        other = values.transpose(order) if written else values.reshape(shape).transpose(np.argsort(order))
        yield words, other.reshape(values.shape)
        if not written and shape != list(values.shape) and (every or rank == 2):
            yield words, values.transpose(order).reshape(values.shape)
