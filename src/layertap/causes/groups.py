"""Mistakes in which channels each filter of a grouped or depthwise convolution gets."""

import math

import numpy as np

from layertap.causes.catalogue import family
from layertap.causes.trial import Mistakes, Trial
from layertap.graph import Array
from layertap.reference import Exact

#: Kernels compute so many filters at once.
_VECTORS = (2, 4, 8)
_MOST_DENSE_WEIGHTS = 2**20


@family(rank=120)
def of_groups(trial: Trial) -> Mistakes:
    if trial.layer.operator not in ("Conv", "CONV_2D"):
        return
    x, weights = (np.asarray(each) for each in trial.real[:2])
    axis = 1 if trial.layer.format == "onnx" else -1
    depth, groups = weights.shape[axis], x.shape[axis] // weights.shape[axis]
    if groups < 2:
        return
    first = np.take(x, np.arange(x.shape[axis]) % depth, axis)
    yield "gives every group the first group's channels", trial.run({0: first})
    shape = np.take(x, range(depth), axis).shape
    shallow = x.ravel()[: math.prod(shape)].reshape(shape)
    words = "ignores its groups, and reads the input as if it had only its filters' channels"
    yield words, trial.run({0: np.concatenate([shallow] * groups, axis)})
    filters, each = np.arange(len(weights)), len(weights) // groups
    for width in _VECTORS if weights.size * groups <= _MOST_DENSE_WEIGHTS else ():
        if each % width:
            words = f"gives each {width} filters in a row the group of the first"
            yield words, _in_groups(trial, weights, (filters - filters % width) // each, groups)


def _in_groups(trial: Trial, weights: Array, chosen: Array, groups: int) -> Exact | None:
    """With each filter in its `chosen` group, as a convolution without groups."""
    is_onnx = trial.layer.format == "onnx"
    chosen = chosen.reshape(-1, *[1] * (weights.ndim - 1))
    dense = np.concatenate([np.where(chosen == group, weights, 0.0) for group in range(groups)], 1 if is_onnx else -1)
    return trial.run({1: dense}, options=trial.layer.options | ({"group": 1} if is_onnx else {}))


@family(rank=120)
def of_depth_multipliers(trial: Trial) -> Mistakes:
    if trial.layer.operator != "DEPTHWISE_CONV_2D":
        return
    x, weights = (np.asarray(each) for each in trial.real[:2])
    channels, multiplier = x.shape[-1], weights.shape[-1] // x.shape[-1]
    if channels < 2 or multiplier < 2:
        return
    in_turn = trial.run({0: np.tile(x, multiplier)}, options=trial.layer.options | {"depth_multiplier": 1})
    yield "gives its filters the input's channels in turn, and not each to neighbouring filters", in_turn
    for split in ((multiplier, channels), (channels, multiplier)):
        other = weights.reshape(*weights.shape[:-1], *split).swapaxes(-1, -2).reshape(weights.shape)
        yield "reads the weights with the channels and the depth multiplier in the other order", trial.run({1: other})
