"""Checking the arrays that a caller hands to a network."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from layertap.base.errors import InputError
from layertap.graph import Array, Graph, Tensor, numpy_type, without_ones
from layertap.inputs.arrays import convert
from layertap.runtime.options import OptimizerOptions


def _shaped(values: Array, tensor: Tensor, what: str, options: OptimizerOptions) -> Array:
    if tensor.fits(values.shape):
        return values
    expanded = without_ones(values.shape) == without_ones(tensor.shape)
    if expanded and options.allow_expanded_dims:
        return values.reshape(tensor.shape)
    remedy = "Reshape it, or set allow_expanded_dims" if expanded else "Reshape it"
    raise InputError(f"{what} is {tensor.describe()}, but its array has shape {list(values.shape)}. {remedy}.")


def _require_in_place(values: Any, tensor: Tensor, what: str) -> None:
    own = isinstance(values, np.ndarray) and values.dtype == numpy_type(tensor.dtype)
    if not (own and values.flags.c_contiguous and values.flags.aligned):
        raise InputError(f"{what} can't be used in place: it must be an aligned, C-contiguous {tensor.dtype} array.")


def bind_inputs(
    graph: Graph, given: Mapping[str, Any], options: OptimizerOptions, borrowed: bool
) -> dict[Tensor, Array]:
    """`borrowed` arrays are copied, so that no result is a view of what the caller may change."""
    inputs = graph.named_inputs()
    given = {name if name in inputs else graph.aliases.get(name, name): values for name, values in given.items()}
    if given.keys() != inputs.keys():
        raise InputError(
            f"The network takes the inputs {list(inputs)}, but was given {list(given)}. Give each by name."
        )
    bound = {}
    for name, tensor in inputs.items():
        values, what = np.asarray(given[name]), f"Input {name!r}"
        if options.import_enabled:
            _require_in_place(given[name], tensor, what)
        elif values.dtype.kind in "OSU":
            raise InputError(
                f"{what} needs {tensor.dtype} numbers, but was given {values.dtype}. Give a numeric array."
            )
        else:
            values = convert(values, "The given array", tensor)
            values = values.copy() if borrowed else values
        bound[tensor] = _shaped(values, tensor, what, options)
    return bound


def bind_outputs(
    outputs: Mapping[str, Tensor], given: Mapping[str, Array], options: OptimizerOptions
) -> dict[str, Array]:
    bound = {}
    for name, values in given.items():
        if name not in outputs:
            raise InputError(f"The network has no output {name!r}. It has: {list(outputs)}.")
        _require_in_place(values, outputs[name], f"The array for output {name!r}")
        if not values.flags.writeable:
            raise InputError(f"The array for output {name!r} is read-only. Give one that can be written.")
        bound[name] = _shaped(values, outputs[name], f"Output {name!r}", options)
    return bound
