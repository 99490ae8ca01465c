"""Sparse weights, which a layer of their own makes dense."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from layertap.generators.tflite.maker import Maker, case
from layertap.graph import Array, Tensor
from layertap.models.tflite.buffers import Buffer, pack


def _by_rows(kept: Array) -> Any:
    """Compressed sparse rows: where each row starts among the kept values, and the column of each value."""
    rows = schema.DimensionMetadataT(format=schema.DimensionType.DENSE, denseSize=len(kept))
    columns = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT(np.cumsum([0, *kept.sum(1)]).astype(np.int32)),
        arrayIndicesType=schema.SparseIndexVector.Int32Vector,
        arrayIndices=schema.Int32VectorT(np.nonzero(kept)[1].astype(np.int32)),
    )
    return schema.SparsityParametersT(traversalOrder=[0, 1], dimMetadata=[rows, columns])


@case("DENSIFY")
def densify(m: Maker) -> Any:
    shape = m.size(1, 9, 33), m.size(1, 9, 129)
    kept = m.random.random(shape) < m.pick(0.5, 0.1)
    kept[0, 0] = True
    stored = Buffer(pack(m.floats(*shape)[kept], "float32"), "float32", shape, _by_rows(kept))
    weights = m.layer(Tensor("sparse", shape, "float32", constant=stored))
    return m.build.layer("FULLY_CONNECTED", m.data((m.whole(1, 3), shape[1])), weights, None)
