"""Formulas that are right on paper, and overflow in a float type."""

import functools
from collections.abc import Callable

import numpy as np

from layertap.causes.catalogue import rare_family
from layertap.causes.trial import Mistakes, Trial
from layertap.graph import Array
from layertap.reference import PRECISIONS, Precision
from layertap.reference.onnx.reductions import softmax_axes

_NAIVE = "without taking off the largest value first, so exp overflows or underflows"
#: From the type's own exponential and x, the function as a short formula has it.
_CURVES: list[tuple[str, str, Callable[[Callable[[Array], Array], Array], Array]]] = [
    ("tanh", "(exp(x) - exp(-x)) / (exp(x) + exp(-x))", lambda exp, x: (exp(x) - exp(-x)) / (exp(x) + exp(-x))),
    ("tanh", "(exp(2x) - 1) / (exp(2x) + 1)", lambda exp, x: (exp(2 * x) - 1) / (exp(2 * x) + 1)),
    ("sigmoid", "exp(x) / (1 + exp(x))", lambda exp, x: exp(x) / (1 + exp(x))),
    ("softplus", "log(1 + exp(x))", lambda exp, x: np.log(1 + exp(x))),
    ("mish", "x * tanh(log(1 + exp(x)))", lambda exp, x: x * np.tanh(np.log(1 + exp(x)))),
]


@rare_family(rank=7)
def of_exponentials(trial: Trial) -> Mistakes:
    """They differ from the right formula only beyond the type's range, so only then are they tried."""
    name = trial.layer.operator.lower().replace("_", "").replace("logistic", "sigmoid")
    x = trial.real[0] if trial.real else None
    if x is None or x.dtype.kind != "f" or not x.size or not trial.output.is_float:
        return
    for precision in (PRECISIONS["float32"], PRECISIONS["float16"]):
        if 2 * np.abs(x).max() < np.log(precision.largest):
            continue

        exp = functools.partial(_exp, precision)
        for _, formula, compute in (curve for curve in _CURVES if curve[0] == name):
            yield f"computes {formula}, which overflows {precision.name}", trial.giving(compute(exp, x))
        if name in ("softmax", "logsoftmax"):
            yield (
                f"computes it in {precision.name} {_NAIVE}",
                trial.giving(_softmax(trial, exp, x, name == "logsoftmax")),
            )
        if name == "reducelogsumexp" and (total := trial.compute({0: exp(x)}, operator="ReduceSum")):
            yield f"computes it in {precision.name} {_NAIVE}", trial.giving(np.log(total.value))


def _exp(precision: Precision, values: Array) -> Array:
    exact = np.exp(values)
    return np.where(exact > precision.largest, np.inf, np.where(exact < precision.tiny * precision.unit, 0.0, exact))


def _softmax(trial: Trial, exp: Callable[[Array], Array], x: Array, as_log: bool) -> Array:
    layer = trial.layer
    axes = softmax_axes(x, layer.options.get("axis"), layer.version) if layer.format == "onnx" else (-1,)
    powers = exp(x * layer.options.get("beta", 1.0))
    shares = powers / powers.sum(axes, keepdims=True)
    return np.log(shares) if as_log else shares
