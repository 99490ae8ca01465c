"""Seeded random inputs."""

import numpy as np

from layertap.base.errors import InputError
from layertap.base.limits import too_large
from layertap.graph import Array, Tensor, limits, numpy_type
from layertap.inputs.feed import Feed
from layertap.inputs.options import InputOptions


def random_feed(tensor: Tensor, position: int, options: InputOptions, has_placeholders: bool) -> Feed:
    # TFLite files hold a size for every axis. In others, only a batch of 1 goes without saying.
    if not (has_placeholders or (tensor.rank_known and set(tensor.dynamic_axes) <= {0})):
        raise InputError(
            f"Input {tensor.name!r} is {tensor.describe()}, and nothing settles its dynamic axes. "
            f"Give an input with -i, or the sizes with --shape {tensor.name}=..."
        )
    if reason := too_large(tensor.shape):
        raise InputError(f"Input {tensor.name!r} {reason}. Give a smaller --shape.")
    if tensor.is_float:
        low, high = -1, 1
    elif tensor.quantization or tensor.dtype in ("int8", "uint8"):
        low, high = limits(tensor.dtype)
    else:
        # Wide integers are usually indices or masks, for which only these are sure to be valid.
        low, high = 0, 1

    def read(sample: int) -> Array:
        random = np.random.default_rng([options.seed, position, sample])
        values = (
            random.uniform(low, high, tensor.shape) if tensor.is_float else random.integers(low, high + 1, tensor.shape)
        )
        return np.asarray(values).astype(numpy_type(tensor.dtype))

    return Feed(
        options.samples or 1, read, f"random values (seed {options.seed})", f"{tensor.dtype} from {low} to {high}"
    )
