"""A layer on the rank that its kernels are written for. GPUs hold every tensor as a batch of pictures."""

import itertools
import math

import numpy as np

from layertap.dialects import dialect
from layertap.graph import Tensor
from layertap.rewrites.site import Made, Site, rewrite

_ALONG_THE_LAST_AXIS = ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "PRELU", "FLOOR_DIV", "FLOOR_MOD", "POW")
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_LOGIC = ("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "SELECT_V2")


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
        "SELECT_V2",
    )
    if site.graph.format != "tflite" or not is_free or not 0 < len(shape := site.shape(site.output)) < 4:
        return None
    data = site.layer.operands[: 1 if site.operator == "PAD" else None]
    inputs = [_shaped(site, each, [*[1] * (4 - len(site.shape(each))), *site.shape(each)]) for each in data]
    if site.operator == "PAD":
        inputs.append(site.constant([[0, 0]] * (4 - len(shape)) + site.value(site.inputs[1]).tolist()))
    return site.add("RESHAPE", site.again(inputs)[0], list(shape))


@rewrite(49, "gets its operands with neighbouring axes joined", "stops early")
def fewer_axes(site: Site) -> Made:
    """Many kernels stop at four. Axes can be joined where each operand has both, or is repeated along both."""
    is_free = dialect(site.layer).is_elementwise(site.layer) or site.operator in (*_COMPARISONS, *_LOGIC)
    if site.graph.format != "tflite" or not is_free or len(shape := site.shape(site.output)) < 5:
        return None
    given = [[*[1] * (len(shape) - len(site.shape(each))), *site.shape(each)] for each in site.layer.operands]
    by_axis = [sizes for sizes in zip(*given, strict=True) if max(sizes) > 1]
    runs = itertools.groupby(by_axis, key=lambda sizes: [size > 1 for size in sizes])
    joined = np.array([np.prod(list(run), 0) for _, run in runs] or [[1] * len(given)])
    inputs = [_shaped(site, each, sizes.tolist()) for each, sizes in zip(site.layer.operands, joined.T, strict=True)]
    return site.add("RESHAPE", site.again(inputs)[0], list(shape))


@rewrite(28, "gets its batches as one, with each batch's indices moved on", "batch_dims")
def gather_without_batches(site: Site) -> Made:
    x, indices = site.inputs[:2]
    if site.operator != "GATHER" or not site.options["batch_dims"]:
        return None
    shape, batch_axes = site.shape(x), site.options["batch_dims"]
    axis = site.options["axis"] % len(shape)
    if batch_axes < 0:
        batch_axes += len(site.shape(indices))
    # A row of indices for each batch, and for each place on the axes between the batches and `axis`.
    starts = np.arange(math.prod(shape[:axis])).reshape(math.prod(shape[:batch_axes]), -1, 1) * shape[axis]
    moved = site.add("ADD", site.add("RESHAPE", indices, [len(starts), 1, -1]), site.constant(starts, indices.dtype))
    rows = site.add("RESHAPE", x, [-1, math.prod(shape[axis + 1 :])])
    (y,) = site.again([rows, site.add("RESHAPE", moved, [-1])], axis=0, batch_dims=0)
    return site.add("RESHAPE", y, list(site.shape(site.output)))


@rewrite(28, "gets its input as a matrix", "later ones")
def flattened_softmax(site: Site) -> Made:
    """Before opset 13 it works along all axes from its own on."""
    if site.operator not in ("Softmax", "LogSoftmax", "Hardmax") or site.opset >= 13:
        return None
    x = site.inputs[0]
    (y,) = site.again([site.add("Flatten", x, axis=site.options.get("axis", 1) % len(site.shape(x)))], axis=1)
    return site.add("Reshape", y, site.add("Shape", x, dtype="int64"))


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


@rewrite(28, "gets its signals as the rows of a matrix", "axis")
def signals_in_rows(site: Site) -> Made:
    """With three axes, the defaults of all opsets mean the same one."""
    x, length, given = site.inputs[:3]
    if site.operator != "DFT" or (given and not given.constant) or (rank := len(site.shape(x))) < 3:
        return None
    axis = site.value(given).item() if given else site.options.get("axis", -2 if site.opset >= 20 else 1)
    order = [*(each for each in range(rank - 1) if each != axis % rank), axis % rank, rank - 1]
    moved = site.add("Transpose", x, perm=tuple(order))
    (y,) = site.again([site.add("Reshape", moved, [-1, *site.shape(moved)[-2:]]), length, None], axis=None)
    y = site.add("Reshape", y, [-1, *site.shape(moved)[1:-2], *site.shape(y)[1:]])
    return site.add("Transpose", y, perm=tuple(np.argsort(order).tolist()))
