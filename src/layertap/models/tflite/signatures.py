"""A signature must list every output of its subgraph, or LiteRT's `CompiledModel` refuses the model."""

import copy
from collections.abc import Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from layertap.graph import Tensor


def extended(signature: Any, added: Sequence[tuple[Tensor, int]]) -> Any:
    """A copy that also lists the `added` outputs, each given with its tensor's index."""
    result = copy.copy(signature)
    result.outputs = list(signature.outputs or ())
    taken = {alias.name for alias in result.outputs}
    for tensor, index in added:
        name = tensor.name.encode(errors="replace")
        while name in taken:
            name += b"#%d" % index
        taken.add(name)
        result.outputs.append(schema.TensorMapT(name=name, tensorIndex=index))
    return result
