"""Control flow and variables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from layertap.builder import Builder
from layertap.generators.tflite.maker import Maker, case
from layertap.graph import Graph, Tensor


def body(shapes: Sequence[tuple[Sequence[int], str]], compute: Callable[..., list[Tensor]]) -> Graph:
    """A subgraph from a function of its inputs, each given as (shape, type)."""
    build = Builder("body")
    results = compute(build, *(build.input(f"a{i}", shape, dtype) for i, (shape, dtype) in enumerate(shapes)))
    for result in results:
        build.output(result)
    return build.graph()


def _one_layer(m: Maker, shape: Sequence[int]) -> Graph:
    operator = m.pick("TANH", "SQUARE", "LOGISTIC")
    return body([(shape, "float32")], lambda build, x: [build.layer(operator, x)])


@case("IF")
def if_(m: Maker) -> Any:
    x = m.data(m.shape())
    branches = {"then_subgraph_index": _one_layer(m, x.shape), "else_subgraph_index": _one_layer(m, x.shape)}
    return m.layer(m.feed(np.array([m.flag()])), x, **branches)


@case("STABLEHLO_COMPOSITE")
def composite(m: Maker) -> Any:
    x = m.data(m.shape())
    return m.layer(
        x, decomposition_subgraph_index=_one_layer(m, x.shape), composite_attributes=bytes(flexbuffers.Dumps({}))
    )


@case("STABLEHLO_CASE")
def case_(m: Maker) -> Any:
    x = m.data(m.shape())
    return m.layer(
        m.feed(np.int32(m.whole(-1, 3))), x, branch_subgraph_indices=[_one_layer(m, x.shape) for _ in range(3)]
    )


@case("WHILE")
def while_(m: Maker) -> Any:
    x, count = m.data(m.shape()), m.whole(0, 6)
    carried = [((), "int32"), (x.shape, "float32")]
    go_on = body(carried, lambda build, i, _: [build.layer("LESS", i, count)])
    step = body(
        carried, lambda build, i, x: [build.layer("ADD", i, 1), build.layer("TANH", build.layer("MUL", x, 1.5))]
    )
    return m.layer(m.feed(np.int32(0)), x, cond_subgraph_index=go_on, body_subgraph_index=step)


@case("VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE CALL_ONCE")
def running_sum(m: Maker) -> Any:
    x = m.data(m.shape())

    def initialize(build: Builder) -> list[Tensor]:
        build.layer("ASSIGN_VARIABLE", build.layer("VAR_HANDLE", shared_name="sum"), m.floats(*x.shape))
        return []

    m.build.layer("CALL_ONCE", init_subgraph_index=body([], initialize))
    handle = m.build.layer("VAR_HANDLE", shared_name="sum")
    total = m.build.layer("ADD", m.build.layer("READ_VARIABLE", handle), x)
    m.build.layer("ASSIGN_VARIABLE", handle, total)
    return total
