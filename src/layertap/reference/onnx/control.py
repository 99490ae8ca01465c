"""Control flow, calls of local functions, and sequences. Bodies take and give stored values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layertap.graph import Array, Tensor, numpy_type
from layertap.reference.kernel import Call, Unknown, Unsupported, ints, scalar
from layertap.reference.onnx.conventions import opt, table
from layertap.reference.sizes import most_iterations


def _operands(call: Call) -> tuple[list[Any], list[Any]]:
    """The node's own inputs, and the values that its bodies capture."""
    stored = list(call.stored)
    return stored[: len(stored) - sum(call.layer.captures)], stored[len(stored) - call.layer.captures[1] :]


def _stacked(steps: Sequence[Array], like: Tensor, axis: int = 0) -> Array:
    return np.stack(steps, axis) if steps else np.zeros((0, *like.shape), numpy_type(like.dtype))


@table.kernel("(function)", raw=True, gives_stored=True)
def local_function(*arguments: Array | None, call: Call) -> list[Array]:
    results = iter(call.run("function", [each for each in arguments if each is not None]))
    return [np.zeros(()) if tensor.dtype == "omitted" else next(results) for tensor in call.layer.outputs]


@table.kernel("If", raw=True, gives_stored=True)
def if_(condition: Array, *_: Array, call: Call) -> list[Array]:
    return call.run("then_branch" if scalar(condition) else "else_branch", _operands(call)[1])


@table.kernel("Loop", raw=True, gives_stored=True)
def loop(*_: Array | None, call: Call) -> list[Array]:
    (most, condition, *carried), captured = _operands(call)
    scanned: list[list[Array]] = []
    going_on = np.array(opt(condition, True))
    if condition is None and opt(most, np.inf) > most_iterations():
        raise Unsupported(f"the loop would run for more than {most_iterations():,} iterations")
    while len(scanned) < opt(most, np.inf) and (condition is None or scalar(going_on)):
        going_on, *results = call.run("body", [np.array(len(scanned), np.int64), going_on, *carried, *captured])
        carried, rest = results[: len(carried)], results[len(carried) :]
        scanned.append(rest)
    shapes = call.layer.subgraphs["body"].outputs[1 + len(carried) :]
    return [*carried, *(_stacked([step[slot] for step in scanned], like) for slot, like in enumerate(shapes))]


@table.kernel(
    "Scan",
    raw=True,
    gives_stored=True,
    reads=[f"scan_{side}_{what}" for side in ("input", "output") for what in ("axes", "directions")],
)
def scan(*_: Array | None, num_scan_inputs: int, opset: int, call: Call, directions: Any = ()) -> list[Array]:
    operands, captured = _operands(call)

    def setting(name: str, slot: int) -> int:
        listed = call.layer.options.get(f"scan_{name}") or (directions if name == "input_directions" else ())
        return listed[slot] if listed else 0

    def one_batch(operands: list[Array]) -> list[Array]:
        state, scanned = operands[:-num_scan_inputs], []
        sequences = [
            np.moveaxis(each, setting("input_axes", slot), 0)[:: -1 if setting("input_directions", slot) else 1]
            for slot, each in enumerate(operands[-num_scan_inputs:])
        ]
        for items in zip(*sequences, strict=True):
            results = call.run("body", [*state, *map(np.asarray, items), *captured])
            state, rest = results[: len(state)], results[len(state) :]
            scanned.append(rest)
        return state + [
            _stacked(
                [step[slot] for step in scanned][:: -1 if setting("output_directions", slot) else 1],
                like,
                setting("output_axes", slot),
            )
            for slot, like in enumerate(call.layer.subgraphs["body"].outputs[len(state) :])
        ]

    if opset >= 9:
        return one_batch(operands)
    if operands[0] is not None:
        raise Unknown("the reference has no Scan of opset 8 with sequence lengths")
    batches = [one_batch([np.asarray(each) for each in batch]) for batch in zip(*operands[1:], strict=True)]
    return [np.stack(each) for each in zip(*batches, strict=True)]


def as_sequence(items: Sequence[Array]) -> Array:
    """A sequence travels as one object."""
    held = np.empty((), object)
    held[()] = tuple(items)
    return held


@table.kernel("SequenceConstruct", "SequenceEmpty", raw=True)
def sequence_construct(*items: Array) -> Array:
    return as_sequence(items)


@table.kernel("SequenceInsert", raw=True)
def sequence_insert(sequence: Array, item: Array, position: Array | None = None) -> Array:
    items = list(sequence.item())
    items.insert(opt(position, len(items)), item)
    return as_sequence(items)


@table.kernel("SequenceAt", raw=True, gives_stored=True)
def sequence_at(sequence: Array, position: Array) -> Array:
    return sequence.item()[scalar(position)]


@table.kernel("SequenceLength", raw=True)
def sequence_length(sequence: Array) -> Array:
    return np.array(len(sequence.item()))


@table.kernel("SplitToSequence", raw=True)
def split_to_sequence(x: Array, sizes: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> Array:
    step = 1 if sizes is None else scalar(sizes)
    parts = np.split(
        x, np.cumsum(ints(sizes))[:-1] if sizes is not None and sizes.ndim else range(step, x.shape[axis], step), axis
    )
    return as_sequence(parts if keepdims or sizes is not None else [part.squeeze(axis) for part in parts])


@table.kernel("ConcatFromSequence", raw=True, gives_stored=True)
def concat_from_sequence(sequence: Array, *, axis: int, new_axis: int = 0) -> Array:
    return np.stack(sequence.item(), axis) if new_axis else np.concatenate(sequence.item(), axis)
