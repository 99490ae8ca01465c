"""Control flow and sequences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from layertap.generators.onnx.maker import Maker, case
from layertap.generators.onnx.model import node_of, typed

_TYPES = ("float32", "int64")
_FLOAT = ("float32",)


def _body(nodes: Sequence[Any], inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    return helper.make_graph(nodes, "body", inputs, outputs)


@case("If", _FLOAT, slot=1)
def if_(m: Maker) -> Any:
    shape = m.shape()
    x = m.data(shape)
    branches = {
        name: _body([node_of(m.pick("Neg", "Abs", "Relu"), [x], [name])], [], [typed(name, m.dtype, shape)])
        for name in ("then_branch", "else_branch")
    }
    return m.layer(m.feed(np.array(m.flag())), **branches)


@case("Loop", _FLOAT, slot=2)
def loop(m: Maker) -> Any:
    shape = m.shape(longest=33)
    start, step = m.data(shape, -4, 4), m.data(shape, -4, 4)
    nodes = [
        node_of("Identity", ["going"], ["still"]),
        node_of("Add", ["sum", step], ["next"]),
        node_of("Neg", ["next"], ["seen"]),
    ]
    inputs = [typed("count", "int64", ()), typed("going", "bool", ()), typed("sum", m.dtype, shape)]
    outputs = [typed("still", "bool", ()), typed("next", m.dtype, shape), typed("seen", m.dtype, shape)]
    return m.layer(m.setting(m.whole(1, 5)), np.array(True), start, body=_body(nodes, inputs, outputs), outputs=2)


@case("Scan", _FLOAT, slot=1)
def scan(m: Maker) -> Any:
    m.opset = m.model.opset = max(m.opset, 9)
    shape = m.shape(1, 3, longest=17)
    axis = m.whole(0, len(shape))
    state, items = m.data(shape, -4, 4), m.data((*shape[:axis], m.whole(1, 4), *shape[axis:]), -4, 4)
    nodes = [node_of("Add", ["sum", "item"], ["next"]), node_of("Neg", ["next"], ["seen"])]
    inputs, outputs = ([typed(name, m.dtype, shape) for name in names] for names in (("sum", "item"), ("next", "seen")))
    options = m.maybe(scan_input_directions=[[1]], scan_output_directions=[[1]], scan_output_axes=[[1]])
    body = _body(nodes, inputs, outputs)
    return m.layer(state, items, body=body, num_scan_inputs=1, scan_input_axes=[axis], outputs=2, **options)


@case(
    "SequenceConstruct SequenceEmpty SequenceInsert SequenceAt SequenceLength SplitToSequence ConcatFromSequence",
    _TYPES,
)
def sequence(m: Maker) -> Any:
    """A runtime can't hand over a sequence, so each probe makes one, and then makes a tensor of it."""
    shape, operator = m.shape(longest=33), m.operator
    if operator == "SplitToSequence":
        axis = m.axis(len(shape))
        sizes = m.pick(None, 2, [shape[axis]])
        held = m.layer(m.data(shape), sizes, axis=axis, **(m.maybe(keepdims=[0]) if sizes is None else {}))
        return m.add("SequenceAt", held, m.pick(0, -1))
    if operator == "SequenceEmpty":
        held = m.add("SequenceInsert", m.layer(dtype=helper.np_dtype_to_tensor_dtype(np.dtype(m.dtype))), m.data(shape))
    else:
        held = m.add("SequenceConstruct", *(m.data(shape) for _ in range(m.whole(2, 3))))
    if operator == "SequenceInsert":
        held = m.layer(held, m.data(shape), m.pick(None, 0, -1, 2))
    if operator in ("SequenceAt", "SequenceLength"):
        return m.layer(held, m.setting(m.whole(-2, 1)) if operator == "SequenceAt" else None)
    return m.add("ConcatFromSequence", held, axis=m.axis(len(shape)), **m.maybe(new_axis=[1]))
