"""A layer on the rank that its kernels are written for. GPUs hold every tensor as a batch of pictures."""

import math

import numpy as np

from layertap.dialects import dialect
from layertap.graph import Tensor
from layertap.rewrites.site import Made, Site, rewrite

_ALONG_THE_LAST_AXIS = ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "PRELU", "FLOOR_DIV", "FLOOR_MOD", "POW")
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")


def _shaped(site: Site, tensor: Tensor, shape: list[int]) -> Tensor:
    if tensor.constant:
        return site.constant(site.value(tensor).reshape(shape), tensor.dtype, tensor.quantization)
    return site.add("RESHAPE", tensor, shape)


@rewrite(48, "gets its operands with four axes", "first value|first slice")
def four_axes(site: Site) -> Made:
    is_free = dialect(site.layer).is_elementwise(site.layer) or site.operator in (
        *_ALONG_THE_LAST_AXIS,
        *_COMPARISONS,
        "PAD",
    )
    if site.graph.format != "tflite" or not is_free or not 0 < len(shape := site.shape(site.output)) < 4:
        return None
    data = site.layer.operands[: 1 if site.operator == "PAD" else None]
    inputs = [_shaped(site, each, [*[1] * (4 - len(site.shape(each))), *site.shape(each)]) for each in data]
    if site.operator == "PAD":
        inputs.append(site.constant([[0, 0]] * (4 - len(shape)) + site.value(site.inputs[1]).tolist()))
    return site.add("RESHAPE", site.again(inputs)[0], list(shape))


@rewrite(28, "gets its input as a matrix", "keep_num_dims")
def two_axes(site: Site) -> Made:
    x, weights = site.inputs[:2]
    if site.operator != "FULLY_CONNECTED" or len(site.shape(x)) < 3:
        return None
    depth = site.shape(weights)[-1]
    (y,) = site.again(
        [_shaped(site, x, [math.prod(site.shape(x)) // depth, depth]), *site.inputs[1:]], keep_num_dims=False
    )
    return site.add("RESHAPE", y, list(site.shape(site.output))) if site.options["keep_num_dims"] else y


@rewrite(28, "gets its one index as a vector")
def index_as_vector(site: Site) -> Made:
    x, index = site.inputs[:2]
    if site.graph.format != "onnx" or "Gather" not in site.operator or site.shape(index):
        return None
    (y,) = site.again([x, site.add("Reshape", index, [1]), *site.inputs[2:]])
    return site.add("Reshape", y, np.array(site.shape(site.output), np.int64))
